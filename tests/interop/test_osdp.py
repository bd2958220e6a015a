"""The gate's two OSDP roles against LibOSDP, over pseudo-terminals."""

import os
import pty
import threading
import tty
from contextlib import contextmanager

import osdp
import pytest
from conftest import eventually
from doors import RELAY, Gate, start_node
from osdp import commands, events

KEY = bytes(range(16, 32))
# 068,55881 in 26 bits.
CARD = events.CardRead(format=osdp.CardFormat.Wiegand, data=bytes.fromhex("a26d2480"), bits=26)


class Line(osdp.Channel):
    def __init__(self):
        super().__init__()
        self.ours, self.theirs = pty.openpty()
        tty.setraw(self.theirs)
        os.set_blocking(self.ours, False)
        self.port, self.written = os.ttyname(self.theirs), b""

    def read(self, max_bytes):
        try:
            return os.read(self.ours, max_bytes)
        except BlockingIOError:
            return b""

    def write(self, buf):
        self.written += buf
        return os.write(self.ours, buf)

    def flush(self):
        pass


@contextmanager
def running(device):
    device.start()
    try:
        yield device
    finally:
        device.teardown()


def reader_on(line, key, flags, received=None):
    def handle(command):
        if isinstance(command, commands.Status):
            return commands.Status(type=command.type, report=bytes(2))
        (received if received is not None else []).append(command)

    has = [osdp.Capability.LEDControl, osdp.Capability.AudibleControl]
    info = osdp.PDInfo(address=3, channel=line, scbk=key, flags=flags)
    capabilities = osdp.PDCapabilities([(it, 1, 1) for it in has])
    return running(osdp.PeripheralDevice(info, capabilities, osdp.LogLevel.Error, handle))


def lights(received):
    return [it.temporary.on_color.name for it in received if isinstance(it, commands.LED) and it.temporary]


def test_a_paired_reader_gives_cards_pins_and_tampering_and_gets_its_light_and_buzzer(node, start):
    start_node(node, rights="offline")
    line, received = Line(), []
    gate = Gate(node, start, f"{RELAY}\n[[osdp_reader]]\nport = '{line.port}'\naddress = 3\nkey_file = 'reader.key'")
    with reader_on(line, None, [osdp.LibFlag.InstallMode], received):
        assert "gate pair" in gate.command("doctor").stderr
        assert "is paired" in gate.command("pair").stdout
    key = bytes.fromhex((node.folder / "reader.key").read_text())
    assert [it.data for it in received if isinstance(it, commands.Keyset)] == [key]

    with reader_on(line, key, [osdp.LibFlag.EnforceSecure], received) as reader:
        assert "over the secure channel" in gate.command("doctor").stdout

        def enter(*presented):
            for event in presented:
                count = len(lights(received))
                reader.submit_event(event)
                eventually(lambda count=count: len(lights(received)) > count)
            return " ".join(lights(received)[-len(presented) :])

        received.clear()
        gate.run()
        eventually(lambda: received and gate.health().get("sync_age_seconds") is not None)
        assert (enter(CARD), gate.next()["person"]["id"]) == ("Green", "ann")
        assert enter(events.CardRead(data=bytes.fromhex("a26d24c0"), bits=26)) == "Red"
        assert (enter(events.CardRead(data=b"\1\2\3\4")), gate.next()["reason"]) == ("Red", "unknown_card")
        eventually(lambda: [it.rep_count for it in received if isinstance(it, commands.Buzzer)] == [1, 3, 3])
        assert CARD.data not in line.written

        node.run("people", "set", "ann", "--pin", "4711")
        node.run("zones", "set", "default", "--card-and-pin")
        # The gate has those changes once it has obeyed a later order.
        node.run("gates", "release", "door")
        gate.next()
        node.stop()
        wrong, right = events.KeyPress(data=b"1234\r"), events.KeyPress(data=b"9\x7f4711\r")
        assert enter(CARD, right) == "Amber Green"
        assert [enter(CARD, it) for it in [wrong] * 5 + [right]] == ["Amber Red"] * 6
        assert [gate.next()["reason"] for _ in range(7)] == ["matched"] + ["wrong_pin"] * 5 + ["too_many_tries"]
        reader.submit_event(events.Status(type=osdp.StatusReportType.Local, report=b"\1\0"))
        assert gate.next() == {"event": "reader_tampered"}
        node.serve("--config", node.config)
        eventually(lambda: gate.health().get("alarms") == ["reader_tampered"])
        eventually(lambda: node.run("events")[-1]["reason"] == "reader_tampered")
    eventually(lambda: "does not answer" in gate.health()["faults"].get("reader", ""))


@pytest.mark.parametrize(("key", "flags"), [(KEY[::-1], []), (None, [osdp.LibFlag.InstallMode]), (None, [])])
def test_a_reader_that_was_swapped_for_one_without_the_key_is_a_fault(node, start, key, flags):
    start_node(node)
    line = Line()
    (node.folder / "reader.key").write_text(KEY.hex(" ").upper())
    gate = Gate(node, start, f"[[osdp_reader]]\nport = '{line.port}'\naddress = 3\nkey_file = 'reader.key'")
    with reader_on(line, key, flags) as reader:
        reader.submit_event(CARD)
        gate.run()
        fault = eventually(lambda: gate.health().get("faults", {}).get("reader"))
        assert "another key" in fault or "refuses the secure channel" in fault
        assert gate.lines.empty()


def test_a_reader_without_the_secure_channel_must_be_named_as_one(node, start):
    start_node(node)
    line, received = Line(), []
    config = f"[[osdp_reader]]\nport = '{line.port}'\naddress = 3\ndirection = 'out'\n"
    assert "secure = false" in Gate(node, start, config).command("run", "--state-dir", "state").stderr
    with reader_on(line, None, [], received) as reader:
        gate = Gate(node, start, config + "secure = false").run()
        eventually(lambda: received)
        reader.submit_event(CARD)
        gate.admitted()
        assert node.run("events")[0]["direction"] == "out"


def test_a_door_controller_sets_its_key_and_gets_the_card_of_a_recognised_face(node, start):
    start_node(node, with_face=True, rights="cards")
    line = Line()
    gate = Gate(node, start, f"frames = '-'\n[osdp_controller]\nport = '{line.port}'\nkey_file = 'controller.key'")

    def controller():
        return running(osdp.ControlPanel([osdp.PDInfo(address=0, channel=line, scbk=KEY)], osdp.LogLevel.Error))

    pairing = threading.Thread(target=gate.command, args=["pair"])
    pairing.start()
    with controller():
        pairing.join()
    assert (node.folder / "controller.key").read_text().strip() == KEY.hex()

    gate.run()
    line.read(4096)
    with controller() as panel:
        assert panel.sc_wait(0, 60)
        os.write(gate.process.stdin.fileno(), (node.folder / "ann.jpg").read_bytes())
        assert gate.admitted()["card"] == "068,55881"
        assert panel.get_event(0, 60) == CARD


def test_a_door_controller_is_not_told_of_a_key_that_the_gate_cannot_store(node, start):
    start_node(node, rights="cards")
    line = Line()
    gate = Gate(node, start, f"frames = '-'\n[osdp_controller]\nport = '{line.port}'\nkey_file = '/proc/no.key'")
    replies, read = [], line.read
    line.read = lambda count: replies.append(read(count)) or replies[-1]

    with running(osdp.ControlPanel([osdp.PDInfo(address=0, channel=line, scbk=KEY)], osdp.LogLevel.Error)):
        assert "cannot write" in gate.command("pair").stderr
    replies.append(read(4096))

    # A frame's fifth byte is its control byte, and a security block comes before its code.
    def codes(stream):
        while (at := stream.find(b"\x53")) >= 0:
            size = int.from_bytes(stream[at + 2 : at + 4], "little")
            frame, stream = stream[at : at + size], stream[at + size :]
            yield frame[5 + (frame[5] if frame[4] & 8 else 0)]

    keyset, rmac_i = 0x75, 0x78
    assert keyset in codes(line.written)
    assert list(codes(b"".join(replies)))[-1] == rmac_i
