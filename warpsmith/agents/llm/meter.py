"""Counts tokens and cost. A call is only made if its worst case fits under the caps."""

import math
import re
import threading
from typing import NamedTuple

from warpsmith.agents.base import Spent
from warpsmith.errors import InputError
from warpsmith.settings import Settings

USUAL_REPLY_TOKENS, SHORTEST_USEFUL_REPLY = 16_000, 2_000
PRICE = re.compile(r"(?:(.+)=)?(\d+\.?\d*|\.\d+)/(\d+\.?\d*|\.\d+)")


class Usage(NamedTuple):
    input_tokens: int = 0
    output_tokens: int = 0


class Meter:
    def __init__(self, settings: Settings) -> None:
        self.tokens, self.cost, self.has_refused = 0, 0.0, False
        self._settings, self._held = settings, list[tuple[str, Usage]]()
        self._changed = threading.Condition()
        self._prices: dict[str | None, tuple[float, float]] = {}
        for text in settings.price:
            if not (price := PRICE.fullmatch(text.strip())):
                raise InputError(f"bad price {text!r}; write it per million tokens, as in 1.25/10 or MODEL=1.25/10")
            self._prices[price[1]] = float(price[2]) / 1e6, float(price[3]) / 1e6
        for model in settings.model:
            if settings.max_cost and not {model, None} & self._prices.keys():
                raise InputError(f"a cap on cost needs a price for {model}; add --price INPUT/OUTPUT")

    def price(self, model: str, usage: Usage) -> float:
        rates = self._prices.get(model) or self._prices.get(None, (0.0, 0.0))
        return usage.input_tokens * rates[0] + usage.output_tokens * rates[1]

    def _affordable(self, model: str, input_tokens: int) -> float:
        tokens = self.tokens + sum(sum(usage) for _, usage in self._held) + input_tokens
        cost = self.cost + sum(self.price(*held) for held in [*self._held, (model, Usage(input_tokens))])
        left, rate = (self._settings.max_cost or math.inf) - cost, self.price(model, Usage(0, 1))
        return min(
            (self._settings.max_tokens or math.inf) - tokens, left / rate if rate else math.copysign(math.inf, left)
        )

    def reserve(self, model: str, prompt: str) -> Usage:
        """The most that a call may use. Its reply is unbounded where `output_tokens` is 0."""
        input_tokens = len(prompt.encode()) // 2 + 64  # code and prose take 3 to 4 bytes a token
        capped = self._settings.max_tokens or self._settings.max_cost
        wanted = self._settings.reply_tokens or (USUAL_REPLY_TOKENS if capped else 0)
        with self._changed:
            self._changed.wait_for(lambda: not self._held or self._affordable(model, input_tokens) >= wanted)
            least = self._settings.reply_tokens or min(wanted, SHORTEST_USEFUL_REPLY)
            if (allowed := min(wanted, self._affordable(model, input_tokens))) < least:
                self.has_refused = True
                raise Spent
            self._held.append((model, most := Usage(input_tokens, int(allowed))))
        return most

    def settle(self, model: str, reserved: Usage, used: Usage) -> None:
        with self._changed:
            self._held.remove((model, reserved))
            self.tokens += sum(used)
            self.cost += self.price(model, used)
            self._changed.notify_all()
