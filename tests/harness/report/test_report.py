"""The report, in Chromium with the network off."""

from collections import Counter

import pytest
from msgspec import structs
from playwright.sync_api import expect

from harness.api import Profile, controls, faults
from harness.checks.answers import client_told_why
from harness.checks.check import Evidence, Finding
from harness.checks.death import job_is_dead
from harness.history.description import Description, Limits
from harness.kernels.library import good, hang
from harness.report import publish, write_reports
from harness.report.statistics import spread
from harness.results import Result, Run
from harness.results.answers import Answer
from harness.results.result import Catalogue
from harness.runner import JudgedHistory
from tests.daemons import command
from tests.harness.pages import each_screen, vet_page
from tests.simulated import simulate

MARKUP = "<img src=x onerror=alert(1)></script><b>&amp;|[a](b)"


def result(name, policy):
    async def scenario(farm):
        device = await farm.add_device(on_timeout=policy, profile=Profile(MARKUP, MARKUP))
        await farm.tune([good, hang, good])
        await farm.inject(faults.Reboot(), device)

    farm, judged = simulate(scenario)
    judged = judged.result(farm, f"test_a.py::test_{name}", name, "pytest -k it")
    catalogue = Catalogue.of(Description("", Limits()), [["work-stops"]] * 2)
    return structs.replace(judged, about=MARKUP, guarantees=("work-stops",), catalogue=catalogue)


@pytest.fixture(scope="module")
def sound():
    return result("sound", "finish")


@pytest.fixture(scope="module")
def unsound():
    return result("unsound", controls.FINISH_WITHOUT_KILL)


def save(folder, *results, finished=True):
    publish(structs.replace(Run.begin(7), results=list(results), finished=finished), folder)
    return folder


def test_the_first_screen_answers_the_question(visit, tmp_path, sound, unsound):
    page = visit(save(tmp_path, structs.replace(sound, target="other"), unsound))

    expect(page.locator(".answer")).to_have_text(["✗ No", "? Not shown"])
    for text in "A job lives on", "broken", "1 of 2 scenarios ran":
        expect(page.get_by_text(text).first).to_be_in_viewport()


def test_a_run_that_was_cut_short_is_not_a_yes(visit, tmp_path, sound):
    results = [sound, structs.replace(sound, scenario="another")]
    for finished, answer in (True, "✓ Yes, in simulation"), (False, "? Not shown"):
        expect(visit(save(tmp_path, *results, finished=finished)).locator(".answer")).to_have_text(
            answer
        )


def test_the_filter_matches_what_is_on_the_page(visit, tmp_path, sound, unsound):
    skipped = Result("test_a.py::test_far", "other", True, "far", skipped="it lacks wings")
    page = visit(save(tmp_path, sound, unsound, structs.replace(sound, target="other"), skipped))
    names, chips = page.locator(".row:visible .name"), page.locator(".row .chip:visible b")
    page.keyboard.press("/")
    page.keyboard.type("nothing")
    expect(names).to_have_count(0)
    for words, found, targets in [
        ("", ["sound", "unsound"], ["other", "sim", "sim"]),
        ("unsound", ["unsound"], ["sim"]),
        ("OTHER", ["sound"], ["other"]),
        ("violated", ["unsound"], ["sim"]),
        ("job is dead", ["unsound"], ["sim"]),
        ("sim held", ["sound"], ["sim"]),
        ("skipped wings", ["far"], ["other"]),
    ]:
        page.get_by_label("Filter scenarios").fill(words)
        expect(names).to_have_text(found)
        assert sorted(chips.all_text_contents()) == targets
    page.get_by_label("Filter scenarios").fill("")
    page.get_by_label("Only trouble").check()
    expect(names).to_have_text(["unsound"])


def test_a_cause_leads_straight_to_its_evidence_and_back(visit, tmp_path, sound, unsound):
    untold = Finding("client told why", "violated", "no word", harm=client_told_why.harm)
    mild = structs.replace(sound, findings=[untold])
    headlines = [job_is_dead.harm.headline, client_told_why.harm.headline]
    page = visit(save(tmp_path, mild, unsound))
    expect(page.locator(".causes h3")).to_have_text(headlines)

    page.locator(".causes a").first.click()
    expect(page.locator(".result:visible .finding").first).to_contain_text("was alive")
    expect(page.locator(".result:visible .finding").first).to_be_in_viewport()
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == "pytest -k it"
    page.keyboard.press("Escape")
    expect(page.locator(".causes")).to_be_in_viewport()


def test_the_picture_tells_the_story_of_a_hang(visit, tmp_path, sound, unsound):
    def labels(result):
        page = visit(save(tmp_path, result))
        page.locator(".chart .label").first.wait_for()
        return page.locator(".chart .label").all_text_contents()

    story = labels(sound)
    assert story[0].endswith("(sleeps and counts): timeout")
    assert story[1:4] == ["10 s limit", "job dead", "registered again, new server, counter 0"]
    story = labels(unsound)
    assert "registered again, same server, counter 0" in story
    assert any("is still alive" in label for label in story)


def test_zooming_by_button_and_by_mouse(visit, tmp_path, sound):
    page = visit(save(tmp_path, sound))

    def width():
        left, right = page.locator(".timeline").evaluate("figure => figure.timeline.range")
        return right - left

    whole = width()
    page.get_by_role("button", name="Zoom in").press("Enter")
    assert width() == pytest.approx(whole / 2)
    page.get_by_role("button", name="Whole run").click()
    page.locator(".chart .bar.timeout").hover(position={"x": 5, "y": 5}, force=True)
    expect(page.locator("figcaption")).to_contain_text("(sleeps and counts): timeout")
    box = page.locator(".chart").bounding_box()
    page.mouse.move(box["x"] + 300, box["y"] + 30)
    page.mouse.down()
    page.mouse.move(box["x"] + 400, box["y"] + 30, steps=5)
    page.mouse.up()
    assert width() < whole / 4


def test_the_ledger_tells_tidying_from_a_kill(visit, tmp_path, sound):
    page = visit(save(tmp_path, sound))
    ends = page.locator(".ledger td:nth-child(4)").all_text_contents()
    # The reboot kills a launcher and its server. The tracker and their successors are tidied away.
    assert Counter(end.strip() for end in ends) == {"stopped": 2, "killed": 2, "tidied away": 3}


def test_markup_is_shown_as_typed(visit, tmp_path, unsound):
    page = visit(save(tmp_path, structs.replace(unsound, target=MARKUP)))

    expect(page.locator(".verdict h2")).to_contain_text(MARKUP)
    expect(page.locator(".chart .lane").nth(1)).to_contain_text(MARKUP[:8])
    expect(page.locator(".devices")).to_contain_text(f"{MARKUP}-1")
    expect(page.locator("img")).to_have_count(0)
    assert not set("<[") & set((tmp_path / "summary.md").read_text())


@each_screen
def test_every_part_can_be_read_and_reached(visit, tmp_path, sound, unsound, width, scheme):
    answer = Answer("a job spins", "lives on", None, "nothing", False)
    results = [
        structs.replace(one, target=f"target-{number}", answer=answer)
        for number in range(6)
        for one in (sound, unsound)
    ]
    runs = [structs.replace(Run.begin(7), results=own, finished=True) for own in (results, [sound])]
    write_reports(runs[:1], tmp_path, baseline=runs[1:])
    page = visit(tmp_path)
    vet_page(page, width, scheme)
    page.locator(".causes a").first.click()
    expect(page.locator(".chart:visible .bar.timeout")).to_be_visible()
    vet_page(page, width, scheme)


def test_the_theme_can_be_switched(visit, tmp_path, sound):
    page = visit(save(tmp_path, sound))
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.get_by_role("button", name="Light or dark").click()
    assert page.evaluate(background) != light


def test_thinning_never_drops_a_violation(visit, tmp_path):
    async def long(farm):
        await farm.add_device()
        await farm.tune([good] * 1100 + [hang] + [good] * 1100)

    farm, judged = simulate(long)
    evidence = [Evidence(100 + n / 1000, "board-1", f"number {n}") for n in range(300)]
    thinned = JudgedHistory(judged.history, [Finding("mine", "violated", "x", evidence)]).result(
        farm, "s", "", ""
    )
    page = visit(save(tmp_path, thinned))

    kinds = [span.kind for span in thinned.timeline.spans]
    assert (kinds.count("ok") < 1100, kinds.count("timeout")) == (True, 2)
    assert page.locator(".chart .mark.violation").get_attribute("d").count("M") == 300


def test_merging_with_a_baseline(tmp_path, sound, unsound):
    save(tmp_path / "old", sound, unsound)
    save(tmp_path / "new/3.11", structs.replace(unsound, scenario=sound.scenario, title="sound"))
    save(tmp_path / "new/3.12", unsound, structs.replace(sound, target="real", simulated=False))
    ran = command("rpcharness", "report", "new", "--baseline=old", "--report=merged", cwd=tmp_path)
    page, summary = (
        (tmp_path / "merged" / name).read_text() for name in ("index.html", "summary.md")
    )

    assert ran.returncode == 1
    assert ran.stdout.count("Regressed:") == 1
    assert "Regressed: sound on sim: 'job is dead' is violated" in ran.stdout
    assert "| real | ? Not shown | 1 | 0 | 0 | 0 |" in summary
    assert "### Regressions: 1" in summary
    assert "In real time" in page
    assert "In simulated time" in page


def test_the_spread_of_a_sample():
    assert spread(range(1, 101)) == "median 50.5 s, 95th 95.0 s, worst 100.0 s (n = 100)"
    assert spread([1, None, 2]) == "1 of 3 never happened; median 2.0 s"
