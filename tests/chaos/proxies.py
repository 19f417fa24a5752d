"""A process with TCP proxies on loopback, which cut connections on command.

Each argument is a proxy, `PORT:TARGET,TARGET`. Its connections go to the targets in turn, and skip dead ones.
Each line on standard input is a command:

    cut PORT         Resets the proxy's connections.
    hold PORT        Passes nothing on, until `release PORT`.
    cut-commit PORT  Lets the next commit that wrote events reach PostgreSQL, and drops its connection before the
                     answer. The node then can't know whether the commit took effect. The cut is noted on stderr.
"""

import asyncio
import itertools
import sys


class Connection(asyncio.Protocol):
    def __init__(self, proxy, peer=None):
        self.proxy, self.peer, self.has_written = proxy, peer, False

    def connection_made(self, transport):
        self.transport = transport
        self.proxy.connections.add(self)
        if self.peer is None:
            transport.pause_reading()
            self.dialling = asyncio.create_task(self.proxy.dial(self))

    def data_received(self, data):
        self.proxy.send(self.peer.transport, data)
        if self.proxy.cuts_commit:
            self.has_written |= b"llm_re" in data
            if self.has_written and b"COMMIT" in data:
                self.proxy.cuts_commit = False
                self.transport.abort()
                print("cut a commit", file=sys.stderr, flush=True)

    def connection_lost(self, _):
        self.proxy.connections.discard(self)
        if self.peer:
            self.peer.transport.close()


class Proxy:
    def __init__(self, targets):
        self.connections, self.cuts_commit = set(), False
        self._targets, self._turns, self._held = targets, itertools.count(), None

    def send(self, transport, data):
        if self._held is not None:
            self._held.append((transport, data))
        elif not transport.is_closing():
            transport.write(data)

    def obey(self, command):
        if command == "cut-commit":
            self.cuts_commit = True
        elif command == "hold":
            self._held = []
        elif command == "release":
            held, self._held = self._held, None
            for transport, data in held:
                self.send(transport, data)
        else:
            for connection in list(self.connections):
                connection.transport.abort()

    async def dial(self, near):
        first = next(self._turns) % len(self._targets)
        for port in self._targets[first:] + self._targets[:first]:
            try:
                _, near.peer = await asyncio.get_running_loop().create_connection(
                    lambda: Connection(self, near), "127.0.0.1", port
                )
            except OSError:
                continue
            return near.peer.transport.close() if near.transport.is_closing() else near.transport.resume_reading()
        return near.transport.abort()


async def main():
    loop, proxies = asyncio.get_running_loop(), {}
    for argument in sys.argv[1:]:
        port, targets = argument.split(":")
        proxies[port] = proxy = Proxy([int(target) for target in targets.split(",")])
        await loop.create_server(lambda proxy=proxy: Connection(proxy), "127.0.0.1", int(port))
    print("ready", flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        command, port = line.split()
        proxies[port].obey(command)


if __name__ == "__main__":
    asyncio.run(main())
