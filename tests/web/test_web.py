import asyncio
import io
import json
import shutil
import threading
import time
import zipfile

import httpx2
import pytest
import schemathesis
from fastapi.testclient import TestClient
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

import foveal
from foveal.data.write import to_json
from foveal.web import jobs, lanes, uploads
from foveal.web.app import MAX_BODY_BYTES, create_app
from foveal.web.browser import Browser
from foveal.web.guard import Access

from support import RELEASED
from support.serving import (
    LOCAL,
    MARKUP,
    ODD,
    PATCH,
    bearer,
    client_of,
    ids_by_name,
    indexed_with_an_odd_name,
    served,
)

TOKEN = "0123456789abcdef"


def plain(result):
    return json.loads(to_json(result))


@pytest.fixture
def browser(home, tmp_path):
    return Browser(indexed_with_an_odd_name(tmp_path / "photos"), device="cpu")


@pytest.fixture
def real(home, tmp_path, samples):
    """Two photos, indexed by the real models."""
    folder = tmp_path / "real"
    (folder / "pets").mkdir(parents=True)
    shutil.copy(samples["chelsea"], folder / "pets")
    shutil.copy(samples["coffee"], folder)
    (tmp_path / "facts.tsv").write_text("cat\tCapableOf\thunt mice\n")
    foveal.Library(folder, device="cpu").update()
    return Browser(folder, facts=tmp_path / "facts.tsv", device="cpu")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "[::1]:8765"}, 200),
        ({"Host": "photos.example"}, 403),
        ({"Host": "localhost.example:8765"}, 403),
        ({"Host": "192.0.2.1"}, 403),
        ({"Host": ""}, 403),
        ({"Origin": "http://photos.example"}, 403),
        ({"Origin": "http://127.0.0.1:9000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
    ],
)
def test_host_and_origin_are_checked(browser, headers, status):
    response = client_of(browser).get("/api/images", headers=headers)
    assert (response.status_code, "photos" in response.json()) == (status, status == 200)
    assert response.headers["content-security-policy"].startswith("default-src 'self'")
    assert response.headers["cache-control"] == "no-store"


def test_another_address_needs_a_token(browser, cli, monkeypatch):
    monkeypatch.delenv("FOVEAL_TOKEN", raising=False)
    for host, token, names in (("0.0.0.0", None, ()), ("", None, ()), ("::1", None, ["a"]), ("0.0.0.0", "short", ())):
        with pytest.raises(foveal.InputError, match="token"):
            Access(host, token, names)
    refused = cli("serve", browser.folder, "--allow-host", "photos.example")
    assert refused.returncode == 2 and "FOVEAL_TOKEN" in refused.stderr

    access = Access("0.0.0.0", TOKEN, ["photos.example"])
    client = TestClient(create_app(browser, access, update=False), LOCAL)
    [key] = ids_by_name(browser).values()
    assert client.get("/").status_code == 200
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        for method in methods:
            wrong = {"Authorization": f"Bearer {TOKEN}0"}
            assert client.request(method, path.format(id=key, kind="index"), headers=wrong).status_code == 401
    for host, status in (("photos.example", 200), ("192.0.2.1:8765", 200), ("other.example", 403)):
        assert client.get("/api/images", headers={**bearer(access), "Host": host}).status_code == status
    cookie = client.post("/api/session", headers=bearer(access)).headers["set-cookie"]
    assert "HttpOnly" in cookie and TOKEN not in cookie
    assert client.get(f"/api/images/{key}/picture").headers["content-type"] == "image/jpeg"


@pytest.mark.parametrize("own", ["", TOKEN])
def test_an_application_that_is_made_in_python_needs_a_token_too(browser, monkeypatch, caplog, own):
    monkeypatch.setenv("FOVEAL_TOKEN", own)
    client = TestClient(app := create_app(browser, update=False), LOCAL)
    token = own or app.state.access.token
    assert (token in caplog.text) == (not own)
    assert client.get("/api/images").status_code == 401
    assert client.get("/api/images", headers={"Authorization": f"Bearer {token}"}).status_code == 200


def test_a_client_cannot_name_a_path(browser):
    client, [key] = client_of(browser), ids_by_name(browser).values()
    run = str(RELEASED / "run-1-mattnet")
    assert client.post(f"/api/images/{key}/ground", json={"text": "a", "model": run}).status_code == 404
    assert client.post(f"/api/images/{key}/ask", json={"question": "a", "facts": run}).status_code == 422
    assert client.post(f"/api/images/{key}/ask", json={"question": "a", "knowledge": True}).status_code == 404
    assert client.get("/api/search", params={"like": str(browser.folder / "a.jpg")}).status_code == 422
    assert client.post("/api/jobs/caption", json={"within": str(browser.folder.parent)}).status_code == 404
    assert client.get("/static/%2e%2e/app.py").status_code == 404


def test_names_labels_and_captions_come_back_intact(browser):
    client = client_of(browser)
    assert client.get("/api/exports/captions").status_code == 422
    [photo] = client.get("/api/images").json()["photos"]
    assert photo["name"] == ODD
    image = f"/api/images/{photo['id']}"
    assert client.get(f"{image}/caption").json() is None
    assert client.put(f"{image}/caption", json={"text": MARKUP}).json()["edited"]
    assert foveal.caption(browser.folder / ODD).text == MARKUP
    assert client.get("/api/exports/captions").json()["captions"] == [MARKUP]
    assert client.delete(f"{image}/caption").json() is None

    client.put(f"{image}/reviews", json={"label": MARKUP, "box": PATCH, "verdict": "accepted"})
    assert client.get("/api/images?show=reviewed").json()["photos"][0]["reviews"][0]["label"] == MARKUP
    assert client.get("/api/exports/reviews").json()["categories"][0]["name"] == MARKUP
    assert MARKUP in client.get("/api/exports/reviews?format=csv").text
    assert client.get("/api/exports/reviews?format=parquet").content.startswith(b"PAR1")
    with zipfile.ZipFile(io.BytesIO(client.get("/api/exports/reviews?format=yolo").content)) as archive:
        [labels] = (archive.read(name) for name in archive.namelist() if "labels/" in name and name.endswith(".txt"))
    assert list(map(float, labels.split())) == pytest.approx([0, 0.25, 0.25, 0.3, 0.3])


def test_bad_and_large_bodies_are_refused(browser):
    client, [key] = client_of(browser), ids_by_name(browser).values()
    assert "not a JPEG" in client.post("/api/uploads", content=b"words").json()["detail"]
    assert client.post("/api/uploads", content=bytes(uploads.MAX_BYTES + 1)).status_code == 413
    assert client.post("/api/uploads", content=(bytes(2**20) for _ in range(33))).status_code == 413
    assert client.put(f"/api/images/{key}/caption", json={"text": "a" * MAX_BODY_BYTES}).status_code == 413
    for body in (rb'{"text": "\ud800"}', b'{"text": "a", "min_score": NaN}', b"{"):
        sent = client.post(f"/api/images/{key}/ground", content=body, headers={"Content-Type": "application/json"})
        assert sent.status_code == 422
    large = (browser.folder / ODD).read_bytes() + bytes(2 * MAX_BODY_BYTES)
    uploaded = client.post("/api/uploads", content=large).json()["id"]
    assert "uploaded" in client.put(f"/api/images/{uploaded}/caption", json={"text": "a"}).json()["detail"]


def test_a_full_queue_refuses_at_once_and_holds_up_no_other(browser, monkeypatch):
    release, [key] = threading.Event(), ids_by_name(browser).values()
    monkeypatch.setattr("foveal.web.images.describe", lambda *_, **__: release.wait(60) and [])
    app = create_app(browser, update=False)

    async def crowd():
        transport, headers = httpx2.ASGITransport(app), bearer(app.state.access)
        async with httpx2.AsyncClient(transport=transport, base_url=LOCAL, headers=headers) as client:
            calls = [asyncio.create_task(client.post(f"/api/images/{key}/describe", json={})) for _ in range(17)]
            [refused], waiting = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
            other = await client.get("/api/images")
            release.set()
            return refused.result(), other, await asyncio.gather(*waiting)

    refused, other, admitted = asyncio.run(crowd())
    assert (refused.status_code, refused.headers["retry-after"], other.status_code) == (429, "1", 200)
    assert [response.status_code for response in admitted] == [200] * 16


def test_a_job_runs_once_at_a_time_and_can_be_stopped_or_fail(browser, monkeypatch):
    monkeypatch.setattr(jobs, "NICENESS", 0)
    client = client_of(browser)
    assert [client.post("/api/jobs/index").status_code for _ in range(2)] == [200, 409]
    assert [job["state"] for job in client.post("/api/jobs/index/stop").json()] == ["stopped"]
    shutil.rmtree(browser.folder)
    client.post("/api/jobs/index")
    while browser.jobs.running("index"):
        time.sleep(0.1)
    [job] = client.get("/api/jobs").json()
    assert job["state"] == "failed" and "is not a folder" in job["message"]


def test_the_token_of_the_opened_address_serves_once_and_a_wrong_one_never(browser):
    access = Access(token="s" * 16)
    app = create_app(browser, access, update=False)
    for token, status in (("w" * 16, 401), ("", 401), (access.ticket, 200), (access.ticket, 401), ("s" * 16, 200)):
        client = TestClient(app, base_url=LOCAL)
        assert client.get("/", params={"token": token}).url == f"{LOCAL}/"
        assert client.get("/api/images").status_code == status


@pytest.mark.weights
def test_each_task_answers_as_the_python_api_does(real):
    client, cat = client_of(real), real.folder / "pets/chelsea.png"
    [found], [hit] = client.get("/api/search?q=cat").json()["photos"], real.library.search("cat")
    assert (found["name"], found["score"], found["box"]) == ("pets/chelsea.png", hit.score, list(hit.box))
    first = client.get("/api/search?q=cup&min_score=0&limit=1").json()
    second = client.get(f"/api/search?q=cup&min_score=0&limit=1&cursor={first['next']}").json()
    assert (first["photos"][0]["name"], second["photos"][0]["id"], second["next"]) == ("coffee.png", found["id"], None)
    for option in ("q=cup&within=pets", "q=cat&since=2010-01-01", "q=cat&exclude=cat"):
        assert client.get(f"/api/search?{option}").json()["photos"] == []

    image = f"/api/images/{found['id']}"
    assert client.post(f"{image}/ground", json={"text": "the cat"}).json() == plain(foveal.ground(cat, "the cat"))
    assert client.get(f"{image}/regions").json()[0]["label"] == "cat"
    answer = client.post(f"{image}/ask", json={"question": "What can this animal hunt?", "knowledge": True}).json()
    assert "mice" in answer["text"] and str(real.folder.parent) not in json.dumps(answer)

    key = client.post("/api/uploads", content=cat.read_bytes()).json()["id"]
    assert client.get(f"/api/search?like={key}&box=50,50,400,280").json()["photos"][0]["id"] == found["id"]
    statements = {"statements": ["I should buy a car", "I should adopt a cat"]}
    assert "cat" in client.post(f"/api/images/{key}/interpret", json=statements).json()[0]["text"]


@pytest.mark.weights
def test_schemathesis_finds_no_server_error(real, monkeypatch):
    """Half of the requests name a real image. Routes that run the language model get fewer, for the time."""
    monkeypatch.setattr(real.jobs, "start", lambda kind, *_: jobs.Job(kind))
    key, reached = ids_by_name(real)["coffee.png"], set()
    modes = list(schemathesis.GenerationMode)
    with served(real, access := Access()) as url:
        for result in schemathesis.openapi.from_url(f"{url}/openapi.json").get_all_operations():
            operation = result.ok()
            slow = operation.path.endswith(("describe", "ask", "interpret"))

            @settings(max_examples=2 if slow else 5, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
            @given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in modes]), st.booleans())
            def check(case, unknown):
                if "id" in (case.path_parameters or {}) and not unknown:
                    case.path_parameters["id"] = key
                checks = [not_a_server_error, status_code_conformance, response_schema_conformance]
                reached.add(case.call_and_validate(checks=checks, headers=bearer(access), timeout=300).status_code)

            check()
    assert {200, 404, 422} <= reached


def test_a_form_is_refused_with_the_way_to_send_it(browser):
    client = client_of(browser)
    assert "--data-binary" in client.post("/api/uploads", files={"file": b"x"}).json()["detail"]
    refusal = client.post(f"/api/images/{'0' * 40}/ask", data={"question": "what?"})
    assert refusal.status_code == 422 and "application/json" in refusal.json()["detail"]


@pytest.mark.weights
def test_a_crowds_searches_run_in_worker_processes_and_give_the_same_results(browser, monkeypatch):
    client, address = client_of(browser), "/api/search?q=a+red+patch+on+blue&min_score=0"
    alone = client.get(address).json()
    monkeypatch.setattr(lanes, "CROWD", 1)
    monkeypatch.setattr(browser.library, "search", None)
    with client:
        assert client.get(address).json() == alone and alone["photos"]
        assert client.get("/api/search?q=+").json() == {"detail": "the text is empty"}


def test_a_change_names_the_version_that_it_replaces_and_can_be_undone(browser):
    client, [key] = client_of(browser), ids_by_name(browser).values()
    image, start = f"/api/images/{key}", client.get("/api/status").json()["version"]
    change = {"add": [{"label": "red", "box": PATCH}], "complete": [{"label": "red"}]}
    assert client.patch(f"{image}/reviews", json=change).status_code == 422
    boxed = client.patch(f"{image}/reviews", json=change | {"replaces": 0}).json()
    assert (boxed["reviews"][0]["box"], boxed["complete_labels"]) == (list(PATCH), ["red"])
    assert client.patch(f"{image}/reviews", json={"delete": [1], "replaces": 0}).status_code == 409
    captioned = client.patch(f"{image}/caption", json={"text": "Mine.", "replaces": 0}).json()
    assert client.patch(f"{image}/caption", json={"text": None, "replaces": boxed["version"]}).status_code == 409
    assert client.get(f"/api/status?after={start}").json()["changed"] == [captioned]
    assert client.get("/api/labels").json() == ["red"]
    undone = client.post(f"{image}/undo", json={"version": boxed["version"]}).json()
    assert (undone["reviews"], undone["complete_labels"], undone["saved_caption"]) == ([], [], "Mine.")
