import threading

from warpsmith.evaluators.shortlist import Shortlist


def test_a_better_contender_overtakes_and_a_worse_one_waits():
    shortlist, order, may_leave, arrived = Shortlist(), [], threading.Event(), threading.Event()

    def contend(promise):
        with shortlist.lead(promise):
            order.append(promise)
            arrived.set()
            may_leave.wait()

    worse, better = (threading.Thread(target=contend, args=[promise]) for promise in (1.1, 1.5))
    with shortlist.lead(1.2) as leads:
        worse.start()
        assert leads()
        better.start()
        arrived.wait()
        assert (leads(), order) == (False, [1.5])
    may_leave.set()
    worse.join()
    better.join()
    assert order == [1.5, 1.1]
