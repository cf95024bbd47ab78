"""A swarm of rigged nodes (rig.c), whose rounds pass only when the test says, and a relay to put between them."""

import contextlib
import math
import os
import socket
import threading

from nodes import Swarm, finish_alike

EVERY, STEP_TOKENS, ROUNDS, WINDOW = 5, 4 * 32, 16, 3
# Its ledger is 1.6 MB, in many chunks.
LARGER = {"model.layers": 2, "model.hidden": 128, "model.ffn": 256, "outer.topk": 16}


def rig(**settings):
    """The environment of a rigged node."""
    return os.environ | {f"RIG_{name.upper()}": str(value) for name, value in settings.items()}


class GatedSwarm(Swarm):
    """Its nodes stop one step into the gate's round, at first round 0. So each has something to sign for that round."""

    def __init__(self, hearsay, folder):
        super().__init__(hearsay, folder)
        self.gate = folder / "gate"
        self.open_to(0)

    def open_to(self, round_number, gate=None):
        draft = self.folder / "gate.draft"
        draft.write_text(str(round_number))
        draft.rename(gate or self.gate)

    def add(self, name, *words, rigging=None, **options):
        environment = rig(**{"gate": self.gate, "step_seconds": 0.005} | (rigging or {}))
        binary = self.hearsay.binary.parent / "tests/swarm/hearsay-rigged"
        return super().add(name, *words, binary=binary, env=environment, **options)

    def start(self, *words, overrides=None, **options):
        run = {"train.steps": ROUNDS * EVERY, "outer.every": EVERY, "outer.window": WINDOW, "data.val": "[]"}
        return super().start(*words, overrides=run | (overrides or {}), **options)

    def gather(self, joiners, *words, overrides=None):
        """Returns a founder and its joiners, at the gate and aware of each other. Each is invited by its own name."""
        founder = self.start("--listen", "127.0.0.1:0", overrides=overrides)
        nodes = [founder, *(self.bring(founder, f"member-{number + 1}", *words) for number in range(joiners))]
        self.reach(0, *nodes)
        return nodes

    def bring(self, founder, name, *words, **options):
        return self.join(founder.address, self.invite(founder, name), *words, name=name, **options)

    def reach(self, round_number, *nodes, gate=None):
        """Lets the run go on to a round, and waits until these nodes are in it, with one model and no other peers."""
        self.open_to(round_number, gate)

        def arrived(status):
            there = status["round"] == round_number and status.get("step", 0) > round_number * EVERY
            agrees = all(link["agreement"] == "agrees" for link in status["links"])
            alike = all(node.status.get("state_hash") == status["state_hash"] for node in nodes)
            return there and agrees and alike and status["peers"] == len(nodes) - 1

        return [node.wait_until(arrived, f"round {round_number} with {len(nodes) - 1} peers") for node in nodes]

    def finish(self, *nodes):
        self.open_to(ROUNDS)
        return finish_alike(*nodes)


class Relay:
    """A forwarded port. A connection made while there is a `ration` hangs once it has brought back so many bytes."""

    def __init__(self, target):
        host, _, port = target.rpartition(":")
        self.target, self.ration, self.connections = (host, int(port)), math.inf, 0
        self.lifted = threading.Event()
        self.server = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.server.getsockname()[1]}"
        self.sockets, self.is_cut = [], False
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        with contextlib.suppress(OSError):
            while True:
                self.connect(self.server.accept()[0])

    def connect(self, caller):
        if self.is_cut:
            return caller.close()
        try:
            callee = socket.create_connection(self.target)
        except OSError:
            return caller.close()
        self.connections += 1
        self.sockets += [caller, callee]
        for arguments in ((caller, callee, math.inf), (callee, caller, self.ration)):
            threading.Thread(target=self.pump, args=arguments, daemon=True).start()

    def pump(self, source, sink, ration):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 14):
                ration -= len(data)
                if ration < 0:
                    self.lifted.wait()
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def cut(self):
        self.is_cut = True
        for end in self.sockets:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def mend(self):
        self.is_cut = False

    def close(self):
        self.server.shutdown(socket.SHUT_RDWR)
        self.cut()
        self.lifted.set()
        for end in (self.server, *self.sockets):
            end.close()
