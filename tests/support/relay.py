"""A loopback link that a test can throttle and break."""

import socket
import threading
import time
from contextlib import suppress

from thrust_rl_core.transport.tokens import token_file


class Relay:
    """Forwards connections to `target`. While it is down, nothing passes and nothing is closed."""

    def __init__(self, target, delay=0.0, bits_per_second=None, slow_ways=("up", "down")):
        """`delay` holds back each read. Connections share `bits_per_second` in each of the `slow_ways`."""
        self._delay = delay
        self._bits_per_second = dict.fromkeys(slow_ways, bits_per_second)
        self._free_at, self._turn = {"up": 0.0, "down": 0.0}, threading.Lock()
        self.bytes = {"up": 0, "down": 0}
        host, _, port = target.rpartition(":")
        self._target, self._listener = (host, int(port)), socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._links = []  # through which clients find the tokens of the learner behind the relay
        for role in ("simulator", "admin"):
            self._links.append(link := token_file(role, self._listener.getsockname()[1]))
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(port)
        self._sockets = []
        self._flowing = {"up": threading.Event(), "down": threading.Event()}
        self.heal()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def block(self, *directions):
        for direction in directions:
            self._flowing[direction].clear()

    def heal(self, reset=False):
        """Let traffic pass again. With `reset`, connections are closed and what they held is lost."""
        if reset:
            sockets, self._sockets = self._sockets, []
            self._hang_up(sockets)
        for flowing in self._flowing.values():
            flowing.set()

    def close(self):
        self._hang_up([self._listener])
        while self._links:
            self._links.pop().unlink(missing_ok=True)
        self._listener.close()
        self.heal(reset=True)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection(self._target)
                except OSError:
                    client.close()
                    continue
                self._sockets = [each for each in self._sockets if each.fileno() >= 0] + [client, server]
                for route in ((client, server, "up"), (server, client, "down")):
                    threading.Thread(target=self._pump, args=route, daemon=True).start()

    def _pump(self, source, sink, direction):
        with source, suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (
                data := source.recv(4096 if self._bits_per_second.get(direction) else 1 << 16)
            ) and self._flowing[direction].wait():
                time.sleep(self._delay + self._wait_for_turn(len(data), direction))
                sink.sendall(data)
        self._flowing[direction].wait()
        self._hang_up([sink])

    def _wait_for_turn(self, size, direction):
        """Count the bytes, and return how long they take to pass, after those that came before."""
        with self._turn:
            now, rate = time.monotonic(), self._bits_per_second.get(direction)
            seconds = 8 * size / rate if rate else 0
            self.bytes[direction] += size
            self._free_at[direction] = max(self._free_at[direction], now - 0.02) + seconds
            return max(0, self._free_at[direction] - now)

    @staticmethod
    def _hang_up(sockets):
        for each in sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
