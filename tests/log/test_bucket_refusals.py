"""A bucket that cannot hold a ledger, or cannot be reached, ends a command with one line that says why."""

import json
from itertools import repeat

import pytest

from rubricdb.ledger import verify
from rubricdb.ledger.log import locations
from rubricdb.schemas import BadInput

from support.bucket_proxy import Answer, answered_409_and_not_stored, refusing, stored_then_500
from support.buckets import BUCKET, KEYS, objects_at, store_at
from support.commits import tables
from support.servers import free_port

pytestmark = pytest.mark.usefixtures("quick_to_give_up")

SECRET = KEYS["AWS_SECRET_ACCESS_KEY"]


def is_a_put(request):
    return request.command == "PUT"


@pytest.fixture
def refusal(cli, bucket):
    def refused(address=bucket):
        result = cli("runs", "--ledger", address)
        assert (result.status, result.out, result.err.count("\n")) == (2, "", 1), result.err
        assert SECRET not in result.err
        return result.err

    return refused


@pytest.fixture
def no_store_is_made(monkeypatch):
    """Without keys or an endpoint, a store would ask a cloud."""
    from rubricdb.ledger.log.bucket import providers

    for scheme, provider in providers.PROVIDERS.items():
        monkeypatch.setitem(providers.PROVIDERS, scheme, provider._replace(store=lambda *_, **__: pytest.fail("made")))


@pytest.mark.parametrize(
    ("address", "said"),
    [
        ("s3://", "is not a bucket's name"),
        ("s3://my bucket/x", "is not a bucket's name"),
        ("s3://bucket/a/../b", "no '.' or '..' part"),
        ("s3://bucket/a\nb", "plain text"),
        ("s3://bucket/" + "é" * 351, "up to 700 bytes"),
        (f"s3://ann:{SECRET}@bucket/x", "with no login"),
        (f"s3://ann:a/{SECRET}@bucket/x", "with no login"),
        ("s3://127.0.0.1:9000/bucket", "with no login, host or settings"),
        (f"az://container/x?sig={SECRET}", "with no login"),
        ("s3a://bucket/x", "cannot be at a s3a:// address"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_address(refusal, no_store_is_made, address, said):
    assert said in refusal(address)


def test_an_address_is_spelled_one_way():
    assert locations.resolved(" S3:/bucket//a b/ ") == "s3://bucket/a b"
    assert locations.resolved("gs://bucket/") == "gs://bucket"


def test_a_prefix_may_be_any_text_and_is_not_mistaken_for_a_longer_one(opened, bucket):
    for count, prefix in enumerate(["exp 1 é#%+[x]", "exp", "exp-2"], 1):
        log = opened(f"{bucket}/{prefix}")
        assert [log.append(tables(str(name)), str(name)) for name in range(count)][-1] == count
    assert verify(f"{bucket}/exp")["commits"] == 2
    assert "exp 1 é#%+[x]/commits/000000/000000001.parquet" in objects_at(bucket)


def test_the_extra_is_named_where_it_is_lacking(refusal, monkeypatch):
    monkeypatch.setattr(locations, "find_spec", lambda _: None)
    assert "[bucket]" in refusal()


@pytest.mark.parametrize(
    ("scheme", "said"),
    [("s3", "AWS_SECRET_ACCESS_KEY"), ("gs", "GOOGLE_APPLICATION_CREDENTIALS"), ("az", "AZURE_STORAGE_ACCOUNT_KEY")],
)
def test_missing_keys_are_named_before_a_store_is_made(refusal, no_store_is_made, monkeypatch, tmp_path, scheme, said):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "")
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "false")
    message = refusal(f"{scheme}://{BUCKET}/x")
    assert "There are no keys" in message and said in message and "RUBRICDB_BUCKET_HOST_LOGIN=1" in message


@pytest.mark.parametrize(
    ("variable", "value", "said"),
    [
        ("AWS_SECRET_ACCESS_KEY", SECRET + "!", "refused these keys (403 Forbidden, SignatureDoesNotMatch"),
        ("AWS_ACCESS_KEY_ID", "another", "InvalidAccessKeyId"),
        ("AWS_ACCESS_KEY_ID", "rubricdb\r", "AWS_ACCESS_KEY_ID holds a space, a line's end"),
        ("AWS_ENDPOINT_URL", "127.0.0.1:1", "not an address such as https://HOST:PORT"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:99999", "not an address such as https://HOST:PORT"),
        ("AWS_ALLOW_HTTP", "false", "set AWS_ALLOW_HTTP=true"),
        ("AWS_TIMEOUT", "300", "or 300s"),
        ("RUBRICDB_BUCKET_PATIENCE_S", "soon", "a number of seconds"),
        ("RUBRICDB_BUCKET_PATIENCE", "5", "Did you mean 'RUBRICDB_BUCKET_PATIENCE_S'"),
    ],
)
def test_a_bad_variable(refusal, monkeypatch, variable, value, said):
    monkeypatch.setenv(variable, value)
    assert said in refusal()


def test_a_server_that_is_not_there_or_speaks_no_tls(refusal, minio, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    assert "cannot be reached: the connection was refused" in refusal()
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio.replace("http", "https"))
    assert "it does not speak TLS" in refusal()


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (lambda request: request.wait_until_the_client_leaves(), "did not answer in time"),
        (refusing(301, "PermanentRedirect"), "Set AWS_REGION"),
        (refusing(400, "ExpiredToken"), "refused: 400 Bad Request, ExpiredToken"),
        (lambda request: Answer(200, body=b"Welcome & hello"), "cannot be used"),
    ],
)
def test_a_server_that_gives_no_listing(refusal, spoiler, answer, said):
    spoiler.spoil(repeat(answer), lambda request: True)
    assert said in refusal()


def test_a_bucket_that_does_not_exist(refusal):
    assert "There is no bucket 'absent'" in refusal("s3://absent/ledger")


def test_a_prefix_that_holds_other_objects(refusal, opened, bucket):
    store_at(bucket).put("data/train.jsonl", b"{}")
    store_at(bucket).put("made/.keep", b"")
    for prefix in ("", "/data"):
        assert "is not a ledger: it holds other objects" in refusal(bucket + prefix)
    assert opened(f"{bucket}/made").append(tables(), "key") == 1


@pytest.mark.parametrize("first", [None, answered_409_and_not_stored, stored_then_500])
@pytest.mark.parametrize("has_commits", [False, True])
def test_a_server_that_ignores_the_condition_is_refused(opened, bucket, spoiler, has_commits, first):
    def overwrite(request):
        store_at(bucket).delete(request.path.partition(bucket.rpartition("/")[2] + "/")[2])
        return request.forward()

    if has_commits:
        opened(bucket).append(tables("a"), "a")
    before = objects_at(bucket)
    spoiler.spoil([first or overwrite, *[overwrite] * 10], is_a_put)
    with pytest.raises(BadInput, match="does not honour a put that is only for a key which is absent"):
        opened(bucket).append(tables("b"), "b")
    assert objects_at(bucket).items() <= before.items() and opened(bucket).catch_up() == has_commits


@pytest.mark.parametrize(
    ("answer", "said"), [(refusing(501, "NotImplemented"), "does not honour"), (refusing(403), "writing those to put")]
)
def test_a_put_that_is_refused_leaves_reading_possible(opened, bucket, spoiler, answer, said):
    opened(bucket).append(tables("a"), "a")
    spoiler.spoil(repeat(answer), is_a_put)
    with pytest.raises(BadInput, match=said):
        opened(bucket).append(tables("b"), "b")
    assert verify(bucket)["commits"] == 1


def google(endpoint):
    account = {
        "gcs_base_url": endpoint,
        "disable_oauth": True,
        "client_email": "",
        "private_key": "",
        "private_key_id": "",
    }
    return {"GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account), "GOOGLE_ALLOW_HTTP": "true"}


@pytest.mark.parametrize("variable", ["GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_KEY"])
def test_a_key_in_the_wrong_form_is_not_repeated(refusal, minio, monkeypatch, variable):
    monkeypatch.setenv("GOOGLE_BEARER_TOKEN", "token")
    monkeypatch.setenv("GOOGLE_BASE_URL", minio)
    monkeypatch.setenv("GOOGLE_ALLOW_HTTP", "true")
    monkeypatch.setenv(variable, json.dumps(json.dumps({"private_key": SECRET})))
    assert "make no login" in refusal(f"gs://{BUCKET}/x")


def azure(endpoint):
    account = {"AZURE_STORAGE_ACCOUNT_NAME": "ann", "AZURE_STORAGE_SAS_KEY": f"sig={SECRET}"}
    return account | {"AZURE_STORAGE_ENDPOINT": endpoint, "AZURE_ALLOW_HTTP": "true"}


@pytest.mark.parametrize(
    ("scheme", "variables", "listing", "condition"),
    [
        ("gs", google, b"<ListBucketResult/>", ("x-goog-if-generation-match", "0")),
        ("az", azure, b"<EnumerationResults><Blobs/></EnumerationResults>", ("if-none-match", "*")),
    ],
)
def test_the_other_providers_are_sent_their_own_condition(
    opened, spoiler, monkeypatch, scheme, variables, listing, condition
):
    """The proxy stands in for an empty bucket that may not be written to."""
    puts = []

    def answer(request):
        if is_a_put(request):
            puts.append(request)
        return Answer(403) if is_a_put(request) else Answer(200, body=listing)

    spoiler.rule = answer
    for name, value in variables(spoiler.endpoint).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(BadInput, match="refused these keys") as raised:
        opened(f"{scheme}://{BUCKET}/ledger").append(tables(), "key")
    assert puts[0].headers[condition[0]] == condition[1] and SECRET not in str(raised.value)
