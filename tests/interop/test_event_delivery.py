"""Events reach Mosquitto, and a receiver that checks signatures with Standard Webhooks' library."""

import json

import jinja2
from conftest import eventually
from doors import Broker, Gate, Receiver, start_node


def test_killing_the_node_the_broker_and_the_receiver_in_turn_loses_no_event(node, start, tmp_path):
    broker, receiver = Broker(tmp_path, start), Receiver()
    start_node(node, broker.config + receiver.config, rights="offline")
    gate, traces = Gate(node, start, "readers = ['-']").run(), []
    eventually(lambda: gate.health().get("sync_age_seconds") is not None)

    def swipe():
        for _ in range(20):
            gate.swipe(len(traces) + 1)
            traces.append(gate.next()["trace_id"])

    def failing():
        return {it["name"] == "mqtt" for it in node.run("deliveries") if it["failure"] and it["waiting"] >= 20}

    swipe()
    node.stop()
    swipe()
    node.serve("--config", node.config)
    eventually(lambda: set(traces) == {it["trace_id"] for it in broker.events()})
    broker.kill()
    swipe()
    eventually(lambda: failing() == {True})
    receiver.kill()
    swipe()
    eventually(lambda: failing() == {True, False})
    assert "delivery_behind" in json.dumps(node.run("doctor"))
    node.stop()
    node.serve("--config", node.config)
    broker.serve()
    receiver.serve()
    swipe()

    for sent in (broker.events, lambda: [it["data"] for it in receiver.received]):
        eventually(lambda sent=sent: {it["trace_id"] for it in sent()} == set(traces))
        assert list(dict.fromkeys(it["id"] for it in sent())) == [str(it) for it in range(1, 101)]
    assert len({it["id"] for it in receiver.received}) == 100
    eventually(lambda: [it["waiting"] for it in node.run("deliveries")] == [0, 0])
    receiver.kill()


def test_an_event_that_the_brokers_rules_refuse_waits_until_they_allow_it(node, start, tmp_path):
    broker = Broker(tmp_path, start, "topic readwrite #\ntopic deny menshen/gates/+/event")
    start_node(node, broker.config)
    gate = Gate(node, start, "readers = ['-']").run()

    gate.swipe(1)

    trace_id = gate.next()["trace_id"]
    status = eventually(lambda: [it for it in node.run("deliveries") if "NotAuthorized" in str(it["failure"])])
    assert status[0]["waiting"] == 1
    broker.kill()
    (tmp_path / "rules").write_text("user menshen\ntopic readwrite #\n")
    broker.serve()
    eventually(lambda: [it["trace_id"] for it in broker.events()][:1] == [trace_id])


def test_home_assistant_discovers_a_gate_whose_entities_follow_its_door(node, start, tmp_path):
    broker, contact = Broker(tmp_path, start), tmp_path / "contact"
    start_node(node, broker.config + "types = ['door_forced']")
    node.run("gates", "add", "东门/#1")
    contact.write_text("closed")
    gate = Gate(node, start, "readers = ['-']\ndoor_contact = ['cat', 'contact']").run()

    def entities(name="door"):
        configs = [json.loads(it) for topic, it in broker.latest().items() if topic.startswith("homeassistant/")]
        return {it["name"]: it for it in configs if it["device"]["name"] == name}

    def states():
        sensors = {name: it for name, it in entities().items() if "value_template" in it}
        state = json.loads(broker.latest().get("menshen/gates/door/state", "{}"))
        return {name: jinja2.Template(it["value_template"]).render(value_json=state) for name, it in sensors.items()}

    eventually(lambda: states() == {"Online": "ON", "Alarm": "OFF", "Fault": "OFF", "Door": "OFF"})
    gate.swipe(1)
    gate.next()
    contact.write_text("open")
    eventually(lambda: states() == {"Online": "ON", "Alarm": "ON", "Fault": "OFF", "Door": "ON"})
    assert [it["event_type"] for it in eventually(broker.events)] == ["door_forced"]
    assert {"door_forced", "allow"} < set(entities()["Access"]["event_types"])
    assert entities("东门/#1")["Access"]["state_topic"] == "menshen/gates/东门%2F%231/event"

    quiet = json.loads(broker.latest()["menshen/gates/东门%2F%231/state"])
    assert jinja2.Template(entities()["Alarm"]["value_template"]).render(value_json=quiet) == "None"

    node.run("gates", "revoke", "东门/#1")
    eventually(lambda: not entities("东门/#1"))
    assert broker.latest()[entities()["Door"]["availability_topic"]] == "online"
    node.stop()
    eventually(lambda: broker.latest()["menshen/status"] == "offline")
