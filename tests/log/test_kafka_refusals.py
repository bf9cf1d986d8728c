"""What cannot be a ledger, or cannot be reached, ends a command with one line that says why."""

import logging
import re
import socket
import ssl
import sys
import threading
from socketserver import TCPServer
from types import SimpleNamespace

import pytest

pytest.importorskip("kafka")

import trustme
from kafka import errors
from kafka.net.sasl.oauth import AbstractTokenProvider

from rubricdb.ledger import verify
from rubricdb.ledger.log import locations
from rubricdb.ledger.log.kafka import clients
from rubricdb.schemas import BadInput
from rubricdb.schemas.errors import LedgerUnreachable

from support.commits import tables
from support.kafka_proxy import (
    CREATE,
    FETCH,
    LOGIN,
    METADATA,
    PRODUCE,
    SETTINGS,
    cut_before,
    editing,
    failing,
    untouched,
)
from support.kafka_topics import exists, make_topic, records_of, send
from support.servers import serving

pytestmark = pytest.mark.usefixtures("quick_to_give_up")

PASSWORD = "correct-horse"
USERS = {"ann": PASSWORD}
ANN = {"USERNAME": "ann", "PASSWORD": PASSWORD}
IN_THE_CLEAR = {"SECURITY_PROTOCOL": "SASL_PLAINTEXT"}


@pytest.fixture
def variables(monkeypatch, proxies):
    def set_(**values):
        for name, value in values.items():
            monkeypatch.setenv(f"RUBRICDB_KAFKA_{name}", str(value))

    return set_


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(clients, "ANSWER_WITHIN_S", 0.3)


@pytest.fixture
def refusal(cli, topic):
    def refused(address, hangs=False):
        before = set(threading.enumerate())
        result = cli("runs", "--ledger", address)
        assert (result.status, result.out, result.err.count("\n")) == (2, "", 1), result.err
        assert PASSWORD not in result.err
        for thread in set(threading.enumerate()) - before:
            if thread.name != "proxy" and not hangs:
                thread.join(10)
                assert not thread.is_alive(), thread
        return result.err

    return refused


@pytest.fixture
def dead(proxies):
    """A server that refuses connections."""
    (proxy := proxies()).go_away()
    return proxy.server


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture
def tls(authority, tmp_path):
    """Makes a broker's context. Writes ca.pem, other-ca.pem and client.pem."""
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other-ca.pem")
    authority.issue_cert("ann@example.org").private_key_and_cert_chain_pem.write_to_path(tmp_path / "client.pem")

    def context(name="127.0.0.1", wants_a_certificate=False):
        made = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(name).configure_cert(made)
        authority.configure_trust(made)
        made.verify_mode = ssl.CERT_REQUIRED if wants_a_certificate else ssl.CERT_NONE
        return made

    return context


@pytest.mark.parametrize(
    ("address", "said"),
    [
        ("kafka://", "lacks the host or the topic"),
        ("kafka://{dead}", "lacks the host or the topic"),
        ("kafka:///topic", "lacks the host or the topic"),
        ("kafka://127.0.0.1:port/topic", "not a host with a port"),
        ("kafka://127.0.0.1:65536/topic", "not a host with a port"),
        ("kafka://{dead},/topic", "not a host with a port"),
        ("kafka://{dead}/a/b", "A topic's name is"),
        ("kafka://{dead}/..", "A topic's name is"),
        ("kafka://{dead}/" + "t" * 250, "A topic's name is"),
        (f"kafka://ann:{PASSWORD}@{{dead}}/topic", "with no login"),
        (f"kafka://{{dead}}/topic?password={PASSWORD}", "with no login"),
        (f"kafka+ssl://ann:{PASSWORD}@{{dead}}/topic", "cannot be at a kafka+ssl:// address"),
    ],
    ids=lambda text: text[:40],
)
def test_a_bad_address(refusal, dead, address, said):
    assert said in refusal(address.format(dead=dead))


def test_an_address_is_spelled_one_way():
    assert locations.resolved(" KAFKA:/a.b,[::1]:9093/t/ ") == "kafka://a.b:9092,[::1]:9093/t"


def test_the_extra_is_named_where_it_is_lacking(refusal, dead, monkeypatch):
    monkeypatch.setattr(locations, "find_spec", lambda _: None)
    assert "[kafka]" in refusal(f"kafka://{dead}/topic")


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"PASWORD": PASSWORD}, "Did you mean 'RUBRICDB_KAFKA_PASSWORD'"),
        ({"SECURITY_PROTOCOL": "TLS"}, "is one of PLAINTEXT, SSL"),
        (ANN | {"SASL_MECHANISM": "NTLM"}, "is one of PLAIN, SCRAM"),
        ({"SASL_MECHANISM": "OAUTHBEARER"}, "needs RUBRICDB_KAFKA_SASL_OAUTH_TOKEN_PROVIDER"),
        ({"SASL_OAUTH_TOKEN_PROVIDER": "absent:Tokens"}, "No module named 'absent'"),
        ({"REQUEST_TIMEOUT_MS": "soon"}, "is not a whole number"),
        ({"REQUEST_TIMEOUT": "5"}, "Did you mean 'RUBRICDB_KAFKA_REQUEST_TIMEOUT_MS'"),
        ({"CLIENT_DNS_LOOKUP": "guess"}, "client_dns_lookup must be one of"),
        ({"COMPRESSION_TYPE": "lz4"}, "can only be gzip"),
        ({"ACKS": "1"}, "a ledger needs acks=-1"),
        ({"BOOTSTRAP_SERVERS": "127.0.0.1:1"}, "the ledger's address names the servers"),
        (ANN | {"SASL_PLAIN_USERNAME": "bob"}, "Set only one"),
        ({"PASSWORD": PASSWORD}, "needs RUBRICDB_KAFKA_USERNAME"),
        (ANN | {"PASSWORD": PASSWORD + "\udcff"}, "PASSWORD is not valid text"),
        ({"CA_FILE": "no-such.pem"}, "no such file"),
        ({"CA_FILE": __file__}, "holds no certificate"),
        ({"KEY_FILE": __file__}, "CERT_FILE is not"),
        ({"CERT_FILE": __file__, "KEY_PASSWORD": PASSWORD}, "not a certificate and its key"),
        *(({"PATIENCE_S": seconds}, "a number of seconds") for seconds in ("soon", "-1", "nan", "inf")),
    ],
)
def test_a_bad_variable(refusal, dead, variables, given, said):
    variables(**given)
    assert said in refusal(f"kafka://{dead}/topic")


def test_a_port_where_nothing_listens(refusal, dead):
    assert "cannot be reached: the connection was refused" in refusal(f"kafka://{dead}/topic")


@pytest.mark.parametrize(("lookup_s", "said"), [(0, "there is no such host"), (1, "did not answer in time")])
def test_a_name_that_cannot_be_looked_up(refusal, dead, monkeypatch, impatient, lookup_s, said):
    def look_up(*_):
        threading.Event().wait(lookup_s)
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    assert said in refusal(f"kafka://{dead}/topic")


@pytest.mark.parametrize("protocol", ["PLAINTEXT", "SSL"])
def test_a_server_that_says_nothing(refusal, variables, impatient, protocol):
    variables(SECURITY_PROTOCOL=protocol)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        assert "did not answer in time" in refusal(f"kafka://127.0.0.1:{mute.getsockname()[1]}/topic", hangs=True)


def test_a_web_server(refusal, impatient):
    with serving(lambda _: None) as url:
        assert "cannot be reached" in refusal(url.replace("http", "kafka"))


@pytest.mark.parametrize("greeting", [b"SSH-2.0-OpenSSH\r\n", b"\0\0\0\4\0\0\0\7", b"\0\0\0\5\0\0\0\1x"])
def test_a_server_of_another_protocol(refusal, greeting):
    def greet(client, *_):
        client.sendall(greeting)
        while client.recv(100):
            pass

    with TCPServer(("127.0.0.1", 0), greet) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            assert "not in Kafka's protocol" in refusal(f"kafka://127.0.0.1:{server.server_address[1]}/topic")
        finally:
            server.shutdown()


@pytest.mark.parametrize("is_made", [False, True])
def test_a_broker_that_advertises_a_wrong_address(refusal, proxy, dead, topic, is_made):
    if is_made:
        make_topic(topic)
    proxy.always(METADATA, editing(lambda answer: [setattr(one, "port", int(dead[10:])) for one in answer.brokers]))
    said = refusal(proxy.address(topic))
    assert "advertised.listeners" in said


@pytest.mark.parametrize("mechanism", ["PLAIN", "scram-sha-256"])
def test_a_login_goes_over_tls_and_into_no_log(opened, proxies, topic, tls, variables, tmp_path, caplog, mechanism):
    caplog.set_level(logging.DEBUG)
    variables(**ANN, SASL_MECHANISM=mechanism, CA_FILE=tmp_path / "ca.pem")
    address = proxies(tls=tls(), users=USERS).address(topic)
    assert opened(address).append(tables(), "key") == verify(address)["commits"] == 1
    assert PASSWORD not in caplog.text and "MetadataRequest" in caplog.text


class Tokens(AbstractTokenProvider):
    def token(self):
        return PASSWORD


def test_any_of_the_librarys_settings_is_passed_on(opened, proxies, topic, variables, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setitem(sys.modules, "our_login", SimpleNamespace(Tokens=Tokens))
    variables(**IN_THE_CLEAR, SASL_OAUTH_TOKEN_PROVIDER="our_login:Tokens", CLIENT_ID="007", ACKS="all")
    variables(REQUEST_TIMEOUT_MS=12_345, METRICS_ENABLED="true")
    proxy = proxies(users=USERS)
    sent = proxy.sometimes(PRODUCE, untouched)
    assert opened(proxy.address(topic)).append(tables(), "key") == 1
    assert (sent[0].header.client_id, sent[0].timeout_ms) == ("007", 12_345)
    assert PASSWORD not in caplog.text


@pytest.mark.parametrize(
    ("users", "given", "said"),
    [
        ({"ann": "other"}, {}, "Invalid username or password"),
        ({"ann": "other"}, {"SASL_MECHANISM": "SCRAM-SHA-256"}, "Invalid username or password"),
        (USERS, {"SASL_MECHANISM": "SCRAM-SHA-512"}, "does not offer that mechanism"),
        (None, {}, "takes no login"),
    ],
)
def test_a_refused_login(refusal, proxies, topic, variables, users, given, said):
    variables(**ANN, **IN_THE_CLEAR, **given)
    message = refusal(proxies(users=users).address(topic))
    assert "refused the login" in message and said in message


def test_a_broker_that_hangs_up_on_a_login(refusal, proxies, topic, variables):
    variables(**ANN, **IN_THE_CLEAR)
    proxy = proxies(users=USERS)
    proxy.always(LOGIN, cut_before)
    assert "refused the login: it hung up" in refusal(proxy.address(topic))


def test_a_broker_that_does_not_know_the_password_is_not_believed(refusal, proxies, topic, variables):
    variables(**ANN, **IN_THE_CLEAR, SASL_MECHANISM="SCRAM-SHA-256")
    proxy = proxies(users=USERS)
    proxy.always(
        LOGIN, editing(lambda answer: setattr(answer, "auth_bytes", re.sub(b"^v=.*", b"v=AAAA", answer.auth_bytes)))
    )
    assert "signature" in refusal(proxy.address(topic))


def test_a_password_that_is_withdrawn_is_not_waited_for(opened, proxies, topic, variables):
    variables(**ANN, **IN_THE_CLEAR)
    proxy = proxies(users=(users := dict(USERS)))
    log = opened(proxy.address(topic))
    users.clear()
    proxy.go_away()
    proxy.come_back()
    with pytest.raises(BadInput, match="refused the login"):
        log.append(tables(), "key")


@pytest.mark.parametrize(
    ("name", "trusted", "said"),
    [("127.0.0.1", "other-ca.pem", "issuer|self.signed"), ("example.org", "ca.pem", "mismatch")],
)
def test_a_certificate_that_is_not_trusted(refusal, proxies, topic, tls, variables, tmp_path, name, trusted, said):
    variables(CA_FILE=tmp_path / trusted)
    assert re.search(f"is not trusted: .*({said})", refusal(proxies(tls=tls(name)).address(topic)))


def test_a_broker_that_wants_a_certificate(refusal, opened, proxies, topic, tls, variables, tmp_path):
    address = proxies(tls=tls(wants_a_certificate=True)).address(topic)
    variables(CA_FILE=tmp_path / "ca.pem")
    assert "RUBRICDB_KAFKA_CERT_FILE" in refusal(address)
    variables(CERT_FILE=tmp_path / "client.pem")
    assert opened(address).append(tables(), "key") == 1


@pytest.mark.parametrize(("wanted", "tried"), [("tls", "PLAINTEXT"), ("users", "PLAINTEXT"), (None, "SSL")])
def test_another_protocol_than_the_brokers(refusal, proxies, topic, tls, variables, wanted, tried):
    variables(SECURITY_PROTOCOL=tried)
    proxy = proxies(**{"tls": {"tls": tls()}, "users": {"users": USERS}, None: {}}[wanted])
    message = refusal(proxy.address(topic))
    assert f"tried with {tried}" in message and "RUBRICDB_KAFKA_SECURITY_PROTOCOL" in message


@pytest.mark.parametrize("kind", [METADATA, SETTINGS, FETCH])
def test_a_user_who_may_not_read(refusal, opened, proxy, topic, kind):
    opened(topic).append(tables(), "key")
    proxy.always(kind, failing(errors.TopicAuthorizationFailedError))
    assert refusal(proxy.address(topic)).endswith(
        "Reading needs Read and DescribeConfigs on the topic, writing needs Write too, and a new ledger Create.\n"
    )


@pytest.mark.parametrize(
    ("kind", "error", "raised", "said"),
    [
        (CREATE, errors.TopicAuthorizationFailedError, BadInput, "a new ledger Create"),
        (PRODUCE, errors.TopicAuthorizationFailedError, BadInput, "writing needs Write"),
        (CREATE, errors.PolicyViolationError, LedgerUnreachable, r"refused: PolicyViolationError \(Not here\)"),
        (PRODUCE, errors.MessageSizeTooLargeError, LedgerUnreachable, "refused: MessageSizeTooLargeError"),
    ],
)
def test_a_write_that_is_refused_is_not_tried_again(opened, proxy, topic, kind, error, raised, said):
    met = proxy.sometimes(kind, failing(error), times=2)
    with pytest.raises(raised, match=said):
        opened(proxy.address(topic)).append(tables(), "key")
    assert len(met) == 1


@pytest.mark.parametrize(
    ("settings", "partitions", "said"),
    [
        ({}, 2, "it has 2 partitions"),
        ({"cleanup.policy": "compact"}, 1, "set cleanup.policy=delete"),
        ({"cleanup.policy": "compact,delete"}, 1, "set cleanup.policy=delete"),
        ({"retention.ms": "604800000"}, 1, "set retention.ms=-1"),
        ({"retention.bytes": "0"}, 1, "set retention.bytes=-1"),
        ({"unclean.leader.election.enable": "true"}, 1, "set unclean.leader.election.enable=false"),
        ({"compression.type": "lz4"}, 1, "set compression.type=producer"),
        ({"max.message.bytes": "1000"}, 1, "set max.message.bytes to 2048"),
    ],
)
def test_an_unsafe_topic(refusal, topic, settings, partitions, said):
    make_topic(topic, settings, partitions)
    message = refusal(topic)
    assert "is not safe for a ledger" in message and said in message


def test_a_topic_whose_settings_are_not_given(refusal, proxy, topic):
    make_topic(topic)
    proxy.always(SETTINGS, editing(lambda answer: setattr(answer.results[0], "configs", [])))
    assert "cannot be seen to be safe" in refusal(proxy.address(topic))


def test_an_unsafe_topic_that_appears_after_opening_is_not_written_to(opened, topic):
    log = opened(topic)
    make_topic(topic, {"retention.ms": "604800000"})
    with pytest.raises(BadInput, match="not safe"):
        log.append(tables(), "key")
    assert records_of(topic) == []


def test_a_topic_of_other_records(refusal, topic):
    make_topic(topic)
    send(topic, [(b"order-1", b"{}")])
    assert "is not a ledger: it holds other records" in refusal(topic)


def test_reading_makes_no_topic(refusal, proxy, topic):
    asked = proxy.sometimes(METADATA, untouched, times=100)
    assert "There is no ledger at" in refusal(proxy.address(topic))
    assert asked and not any(request.allow_auto_topic_creation for request in asked if request.topics)
    assert not exists(topic)
