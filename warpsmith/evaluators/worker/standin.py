"""Makes a process without a GPU look, to a kernel file, like one that has the target."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import torch
import triton
from torch import Tensor
from torch.overrides import TorchFunctionMode
from triton.backends.compiler import GPUTarget
from triton.runtime import _allocation

from warpsmith import targets
from warpsmith.evaluators.worker import values
from warpsmith.targets import Target

GPU = torch.device("cuda", 0)
CONSTRUCTORS = (torch.tensor, torch.as_tensor, torch.asarray)
GETTERS = {name: getattr(Tensor, name).__get__ for name in ("device", "is_cuda", "is_cpu", "is_meta")}
READERS = (Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__dlpack__)


class Driver:
    """Enough of a Triton driver to compile and load kernels. Launching them is up to the caller."""

    def __init__(self, target: Target) -> None:
        self.target, self.utils, self.backend = target, self, targets.backend_named(target.backend)

    def get_current_target(self) -> GPUTarget:
        return GPUTarget(*self.backend.triton_target(self.target))

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return GPU

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_device_capability(self, device: object = None) -> tuple[int, int]:
        return self.target.capability

    def get_device_properties(self, device: int) -> dict[str, int]:
        return {
            "max_shared_mem": self.target.shared_bytes,
            "max_num_regs": self.target.registers,
            "max_threads_per_sm": self.target.threads,
            "multiprocessor_count": self.target.processors,
            "warpSize": self.target.warp_size,
        }

    def load_binary(self, name: str, code: bytes, *_: object) -> tuple[object, int, int, int, int]:
        usage = self.backend.inspect(code)[1]
        per_warp = -(-max(usage.registers, 1) // 8) * 8 * self.target.warp_size
        threads = min(1024, self.target.registers // per_warp * self.target.warp_size)
        return name, 0, usage.registers, usage.spill_bytes // 4, threads

    def unload_module(self, module: object) -> None:
        pass

    def launcher_cls(self, source: Any, metadata: Any) -> Callable[..., None]:
        def launch(*_: object) -> None:
            if size := getattr(metadata, "global_scratch_size", 0):  # fails, as on a GPU, with no allocator set
                allocator = _allocation._allocator.get()  # a kernel's own would ask for the real GPU
                if isinstance(allocator, _allocation.NullAllocator):
                    allocator(size, metadata.global_scratch_align, 0)

        return launch

    def torch_properties(self, device: object = None) -> SimpleNamespace:
        target = self.target
        return SimpleNamespace(
            name=target.device,
            major=target.capability[0],
            minor=target.capability[1],
            gcnArchName=target.name,
            multi_processor_count=target.processors,
            max_threads_per_multi_processor=target.threads,
            regs_per_multiprocessor=target.registers,
            shared_memory_per_block_optin=target.shared_bytes,
            shared_memory_per_multiprocessor=target.shared_bytes + 1024,
            L2_cache_size=target.cache_bytes,
            total_memory=target.memory_bytes,
            warp_size=target.warp_size,
        )


class Event:
    """A set of launches that are known to be done when the event is."""

    def __init__(self, *_: object, **__: object) -> None:
        self.after: set[int] = set()

    def record(self, stream: "Stream | None" = None) -> None:
        self.after = set((stream or Stream.current).after)

    def wait(self, stream: "Stream | None" = None) -> None:
        (stream or Stream.current).after |= self.after

    def synchronize(self) -> None:
        self.wait(Stream.main)


class Stream(Event):
    """Tells whether the caller's stream has waited for all the work on other ones."""

    main: "Stream"
    current: "Stream"
    launched: set[int]
    cuda_stream = 0
    _numbers = itertools.count()

    @classmethod
    def begin(cls) -> None:
        cls.main = cls.current = getattr(cls, "main", None) or Stream()
        cls.launched = set()

    @classmethod
    def launch(cls) -> None:
        cls.launched.add(number := next(cls._numbers))
        cls.current.after.add(number)

    @classmethod
    def joined(cls) -> bool:
        return cls.launched <= cls.main.after

    def wait_event(self, event: Event) -> None:
        event.wait(self)

    wait_stream = wait_event

    def record_event(self, event: Event | None = None) -> Event:
        (event := event or Event()).record(self)
        return event

    def __enter__(self) -> "Stream":
        self._outer, Stream.current = Stream.current, self
        return self

    def __exit__(self, *_: object) -> None:
        Stream.current = self._outer


def install(driver: Driver) -> None:
    type(triton.runtime.driver).set_active(triton.runtime.driver, driver)
    triton.runtime.driver.set_active = lambda _: None  # a file for Hexagon names its driver when it is imported
    Stream.begin()
    vars(torch.cuda).update(
        is_available=lambda: True,
        is_bf16_supported=lambda *_, **__: True,
        is_current_stream_capturing=lambda: False,
        device_count=lambda: 1,
        current_device=lambda: 0,
        set_device=lambda device: None,
        device=lambda device: contextlib.nullcontext(),
        device_of=lambda tensor: contextlib.nullcontext(),
        get_device_properties=driver.torch_properties,
        get_device_capability=driver.get_device_capability,
        get_device_name=lambda device=None: driver.target.device,
        mem_get_info=lambda device=None: (driver.target.memory_bytes,) * 2,
        Event=Event,
        Stream=Stream,
        stream=lambda stream: stream or contextlib.nullcontext(),
        set_stream=lambda stream: setattr(Stream, "current", stream),
        current_stream=lambda device=None: Stream.current,
        default_stream=lambda device=None: Stream.main,
        synchronize=lambda device=None: Stream.main.after.update(Stream.launched),
    )


class Disguise(TorchFunctionMode):
    """Passes tensors of the meta device or the CPU off as the GPU's."""

    def __init__(self, device: str, read_back: Callable[[Tensor], None]) -> None:
        super().__init__()
        self.device, self.read_back = device, read_back

    def _real(self, named: object) -> object:
        is_gpu = named.type == "cuda" if isinstance(named, torch.device) else str(named).startswith("cuda")
        return self.device if is_gpu or type(named) is int else named

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if args and isinstance(args[0], Tensor) and args[0].device.type == self.device:
            if func == GETTERS["device"]:
                return GPU
            if func in GETTERS.values():
                return func == GETTERS["is_cuda"]
            if func is Tensor.get_device:
                return 0
            if func is Tensor.data_ptr:
                return values.address_of(args[0].untyped_storage()) + args[0].storage_offset() * args[0].itemsize
            if func in READERS:
                self.read_back(args[0])
        if func in (Tensor.record_stream, Tensor.pin_memory):
            return args[0]
        if func is Tensor.cuda:
            return args[0].to(self.device)
        if func is Tensor.to and len(args) > 1 and isinstance(args[1], str | int | torch.device):
            args = (args[0], self._real(args[1]), *args[2:])
        kwargs.pop("pin_memory", None)
        if "device" in kwargs:
            kwargs["device"] = self._real(kwargs["device"])
            if func in CONSTRUCTORS and not isinstance(args[0], Tensor):  # the meta device would drop the values
                return func(*args, **kwargs | {"device": "cpu"}).to(kwargs["device"] or "cpu")
        return func(*args, **kwargs)


@contextlib.contextmanager
def with_processors(driver: Driver, count: int) -> Iterator[None]:
    before, driver.target = driver.target, driver.target.model_copy(update={"processors": count})
    try:
        yield
    finally:
        driver.target = before
