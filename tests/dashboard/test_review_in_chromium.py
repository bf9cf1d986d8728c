"""Several people at once, in a real browser: labelling, editing and logging in."""

import re

import pytest
from oidc_provider_mock import run_server_in_thread
from playwright.sync_api import expect

from rubricdb.dashboard.pages.review_labelling import DOUBLE_PRESS_S
from rubricdb.schemas import Rollout, Rubric, Verdict

from support.browser import Table, changing, dashboard, go, opened, query_of, settled

pytestmark = [pytest.mark.slow, pytest.mark.one_core]


@pytest.fixture
def run(ledger):
    """The judge passes the odd rollouts. Their transcripts are far longer than a screen."""
    run = ledger.run("toy")
    messages = [{"role": "assistant", "content": "A line.\n" * 15}] * 10
    run.record(
        [Rollout(id=n, task="t", step=1, messages=messages) for n in range(40)],
        [Verdict(rollout=n, rubric="a", judge="llm", outcome=n % 2 == 1, reason="Why so [M9]") for n in range(40)],
        rubrics=[Rubric(id="a", criterion="Is brief.")],
    )
    run.flush()
    return run


def on_show(page):
    return page.locator("[class*=st-key-review-chat] a").first.inner_text()


def sign(page, name):
    page.get_by_label("Your name").fill(name)
    page.keyboard.press("Enter")
    page.get_by_role("heading", name="Review").click()
    page.wait_for_function("name => document.cookie.includes(`rubricdb_name=${encodeURI(name)}`)", arg=name)
    settled(page)


def key(page, letter, says):
    """Presses a key as a person would, and gives the rollout that it was for."""
    page.wait_for_timeout(1000 * DOUBLE_PRESS_S)
    rollout = on_show(page)
    page.keyboard.press(letter)
    page.get_by_text(says.format(rollout)).wait_for()
    settled(page)
    return rollout


def label(page, outcome):
    return key(page, outcome[0], f"{{}} now has your {outcome}")


def labels_in(run):
    return [(row["actor"], row["subject"], row["action"]) for row in run.history("verdict")]


def test_two_reviewers_at_once(run, folder, visitor):
    with dashboard(folder, "--overlap", "0.34") as (address, _):
        ann, bo = (opened(visitor(), address, "review") for _ in range(2))
        sign(ann, "Ann Ö")
        sign(bo, "bo")
        expect(ann.get_by_role("button", name="Pass")).to_be_in_viewport()
        assert "Why so" not in ann.content()

        anns, bos = [], []
        for _ in range(3):
            assert on_show(ann) != on_show(bo)
            anns.append(label(ann, "pass"))
            bos.append(label(bo, "fail"))
        assert len({*anns[:2], *bos[:2]}) == 4 and anns[2] in bos[:2] and bos[2] in anns[:2]
        counting = {row["rollout"]: row["judge"] for row in run.scan_verdicts().collect().to_dicts()}
        assert [counting[one] for one in anns[:2] + bos[:2]] == ["human:Ann Ö"] * 2 + ["human:bo"] * 2

        # Keys that are typed as a reason, or pressed twice, label nothing more.
        before = run.rubrics(), run.agreement("human", "llm"), run.calibrate()
        slip = on_show(ann)
        ann.get_by_label("Reason").press_sequentially("pfsun")
        ann.get_by_role("heading", name="Review").click()
        ann.keyboard.press("f")
        ann.wait_for_timeout(200)
        ann.keyboard.press("f")
        ann.get_by_text("labelled 4 verdicts").wait_for()
        key(settled(ann), "u", "Your label is withdrawn")
        assert on_show(ann) == slip
        assert labels_in(run)[6:] == [("human:Ann Ö", slip, "override"), ("human:Ann Ö", slip, "withdraw")]
        assert run.history("verdict")[6]["detail"] == "a is fail: pfsun"
        assert (run.rubrics(), run.agreement("human", "llm"), run.calibrate()) == before
        assert key(ann, "s", "You skipped {}") != on_show(ann)
        assert query_of(ann) == {"page": "review", "run": "toy", "skip": "1"}

        ann.reload()
        expect(settled(ann).get_by_label("Your name")).to_have_value("Ann Ö")
        changing(ann, ann.get_by_role("radio", name="Agreement").click)
        own, everyone, between = ann.locator(".rdb-tiles .rdb-small").all_inner_texts()
        assert own.startswith(f"{sum(int(one) % 2 for one in anns)} of 3")
        assert everyone.startswith(f"{4 - len(before[1]['disagreements'])} of 4")
        assert between.startswith("0 of 2")
        (calibration,) = Table(ann, "calibration").rows()
        assert float(calibration["Corrected"]) == pytest.approx(before[2][0]["rate"])
        assert query_of(Table(ann, "disputes").open())["rollout"] in (anns[2], bos[2])

        go(bo, f"/?page=review&run=toy&rollout={slip}&rubric=a")
        bo.get_by_role("link", name="M9").click()
        expect(bo.locator("#chat-9")).to_be_in_viewport()
        expect(bo.get_by_role("button", name="Pass")).to_be_in_viewport()
        open_dialog(bo, "Retire").get_by_role("button", name="Cancel").press("f")
        bo.get_by_label("Why").fill("Not needed.")
        save(bo, "The rubric is retired.")
        assert len(labels_in(run)) == 8


def open_dialog(page, button, **fields):
    page.get_by_role("button", name=button, exact=True).click()
    for name, text in fields.items():
        page.get_by_role("dialog").get_by_label(name, exact=True).fill(text)
    return page.get_by_role("dialog")


def save(page, says):
    page.get_by_role("dialog").get_by_role("button", name="Save").click()
    expect(page.get_by_text(says)).to_be_in_viewport()


def test_adding_and_revising_beside_a_colleague(run, folder, page):
    with dashboard(folder) as (address, _):
        opened(page, address, "rubrics")
        dialog = open_dialog(page, "Add a rubric", Criterion="Stays polite.")
        save(page, "needs a reason")
        dialog.get_by_label("Why").fill("It was rude.")
        save(page, "The rubric is added.")
        go(page, "/skills?run=toy")
        open_dialog(page, "Add a skill", Id="manners", Text="Say please.", Why="To help.")
        save(page, "The skill is added.")

        edits = [
            ("rubric", "stays-polite", "Criterion", run.revise_rubric),
            ("skill", "manners", "Text", run.revise_skill),
        ]
        for kind, id_, field, revise in edits:
            go(page, f"/{kind}s?run=toy&{kind}={id_}")
            revise(id_, "<b>Theirs.</b>", reason="First.", by="kim")
            dialog = open_dialog(page, "Revise", **{field: "Mine.", "Why": "Second."})
            save(page, "Not saved: human:kim has revised it")
            expect(dialog.get_by_text("<b>Theirs.</b>")).to_be_in_viewport()
            expect(dialog.get_by_label(field, exact=True)).to_have_value("Mine.")
            assert run.history(kind)[-1]["actor"] == "human:kim"
            save(page, f"The {kind} is revised.")
        assert [(row["version"], row["criterion"]) for row in run.rubrics()][-1] == (3, "Mine.")
        assert [(row["version"], row["text"]) for row in run.skills()] == [(3, "Mine.")]


def test_nothing_is_shown_or_edited_without_the_login(run, folder, page, tmp_path, monkeypatch):
    monkeypatch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")
    monkeypatch.chdir(tmp_path)
    with run_server_in_thread() as provider:
        metadata = f"http://127.0.0.1:{provider.server_port}/.well-known/openid-configuration"
        keys = f'client_id = "id"\nclient_secret = "secret"\nserver_metadata_url = "{metadata}"\n'
        (tmp_path / ".streamlit").mkdir()
        (tmp_path / ".streamlit" / "secrets.toml").write_text(
            '[auth]\nredirect_uri = "http://127.0.0.1:{port}/oauth2callback"\n'
            f'cookie_secret = "{"s" * 32}"\n[auth.lab]\n{keys}[auth.partner]\n{keys}'
        )
        # The provider's page would fetch a style sheet from the internet.
        page.route(re.compile(r"^https://"), lambda route: route.abort())
        with dashboard(folder) as (address, _):
            opened(page, address, "review", rollout="3", rubric="a")
            expect(page.get_by_role("button", name="Log in with")).to_have_count(2)
            assert not re.search(f"toy|Is brief|{folder.name}", page.locator("body").inner_text())
            page.get_by_role("button", name="Log in with partner").click()
            page.locator("input[name=sub]").fill("ann@example.com")
            page.get_by_role("button", name="Authorize").click()

            expect(page.get_by_label("Your name")).to_have_value("ann@example.com")
            expect(page.get_by_label("Your name")).to_be_disabled()
            label(settled(page), "fail")
            assert labels_in(run) == [("human:ann@example.com", "3", "override")]

            page.get_by_role("button", name="Log out").click()
            page.wait_for_url(lambda now: "/review" not in now)
            opened(page, address, "rollouts")
            expect(page.get_by_text("Log in to see")).to_be_visible()
            assert "toy" not in page.locator("body").inner_text()
