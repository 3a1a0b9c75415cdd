"""The application at run time. It is handed each request as that arrives, and knows of no later one."""

import simpy
from simpy.events import ProcessGenerator

from sim import _core
from sim.hosted.client.pings import KeepAlive, Kept
from sim.hosted.client.policies import Policies
from sim.hosted.client.prefixes import Prefix, head, last_prefix
from sim.policy import Policy
from sim.prompt.request import Request


def acts_on_its_own(policy: Policy) -> bool:
    """Whether a client with this policy does anything but send each request as it comes."""
    return bool(policy.keep_alive or policy.hold_bursts or policy.prewarm)


class Client:
    """Requests are known to `connection` by their numbers."""

    def __init__(
        self, env: simpy.Environment, connection: _core.Replay, tree: _core.PrefixTree, policies: Policies
    ) -> None:
        self._env, self._connection, self._policies = env, connection, policies.by_route
        pings = any(policy.keep_alive for policy in policies.in_use())
        self._keep_alive = KeepAlive(env, tree) if pings else None
        self._warms_up = any(policy.prewarm for policy in policies.in_use())
        self._head_lapses_us: dict[int, int] = {}  # by node, as far as the application can tell

    def submit(self, number: int, request: Request, now_us: int) -> None:
        """Send a request that has just come up, now or later. Raises TooManyPingsError."""
        policy, prompt = self._policies[request.route], request.prompt
        assert prompt
        if prompt.markers and not prompt.refusal:
            if self._warms_up:
                self._warm_up(number, head(request), prompt.tip, policy, now_us)
            if self._keep_alive:
                self._keep_alive.note_sent(number, prompt.tip)
                if policy.keep_alive:
                    prefix = head(request) if policy.ping == "head" else last_prefix(request)
                    self._keep_alive.keep(number, request, prefix, now_us, policy.keep_alive.micros, self._ping)
        if response := self._response_to_wait_for(number, policy, now_us):
            self._env.process(self._hold(number, policy, response))
        else:
            self._connection.send(number, now_us)

    def _warm_up(self, number: int, head: Prefix, tip: int, policy: Policy, now_us: int) -> None:
        """The application cannot know whether a burst will follow, so a lone request pays for this call too."""
        has_lapsed = now_us >= self._head_lapses_us.get(head.node, now_us)
        self._head_lapses_us[head.node] = now_us + head.ttl_us
        is_whole_prompt = head.node == tip  # to warm that is to send it twice
        if policy.prewarm and has_lapsed and head.is_worth_sending and not is_whole_prompt:
            self._connection.send_prefix(number, head.markers, head.call_tokens, True, now_us)

    def _ping(self, kept: Kept) -> None:
        self._connection.send_prefix(kept.number, kept.prefix.markers, kept.prefix.call_tokens, False, kept.due_us)
        if self._warms_up:
            renewed = head(kept.request)
            self._head_lapses_us[renewed.node] = kept.due_us + renewed.ttl_us

    def _response_to_wait_for(self, number: int, policy: Policy, now_us: int) -> simpy.Event | None:
        """The start of the response whose write this request would race, if the policy is to wait for that."""
        if not (policy.hold_bursts or policy.prewarm):
            return None
        race = self._connection.race(number, now_us)
        if race is None or not (policy.hold_bursts or race.is_warm_up):
            return None
        return self._env.timeout(race.readable_us - now_us)

    def _hold(self, number: int, policy: Policy, response: simpy.Event | None) -> ProcessGenerator:
        while response:
            yield response
            response = self._response_to_wait_for(number, policy, int(self._env.now))
        self._connection.send(number, int(self._env.now))
