"""The server's options, from the command line or the constructor through to the page."""

import io
import re
import shutil
import socket
import socketserver
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import httpx2
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

import foveal
from foveal.disk import ASSETS
from foveal.web.guard import Access

from support.browser import needs_chromium
from support.page import expect, keys, open_image, opened, seen, stored
from support.serving import MARKUP, blotchy, index_without_models, save

pytestmark = needs_chromium
TOKEN = "0123456789abcdef"
NAME = "photos.test"  # the tests' Chromium takes it for 127.0.0.1


@pytest.mark.weights
def test_a_run_chosen_in_settings_serves_its_task_and_facts_answer_a_question(visit, home, tmp_path, samples):
    folder, facts = tmp_path / "photos", tmp_path / "facts.tsv"
    run = shutil.copytree(ASSETS / "mattnet", tmp_path / "mine")  # with other weights, so that its answers differ
    weights = load_file(run / "model.safetensors")
    save_file(
        {name: one / 2 if one.dtype.kind == "f" else one for name, one in weights.items()}, run / "model.safetensors"
    )
    folder.mkdir()
    cat = shutil.copy(samples["chelsea"], folder)
    facts.write_text("cat\tCapableOf\thunt mice\n")
    foveal.Library(folder, device="cpu").update()
    page = visit(folder, runs=[run], facts=facts)
    page.get_by_role("button", name="Settings").click()
    page.get_by_role("combobox", name="Point at").select_option(run.name)
    page.get_by_role("button", name="Done").click()
    page.reload()
    open_image(page, "chelsea.png").get_by_role("textbox", name="Point at").fill("the cat")
    keys(page, "Enter")
    expect(page.locator("#grounded > :not(.busy)").first).to_be_visible()
    if page.get_by_role("button", name="Show the best guess").count():
        page.get_by_role("button", name="Show the best guess").click()
    [trained, default] = (foveal.ground(cat, "the cat", model=one, min_score=0)[0] for one in (run, None))
    shown = [[f"{module.weight:.2f}" for module in match.modules] for match in (trained, default)]
    assert shown[0] != shown[1]
    expect(page.locator(".modules tbody td:first-of-type")).to_have_text(shown[0])

    page.get_by_text("More options").click()
    page.get_by_label("Use the facts").check()
    page.get_by_role("textbox", name="Question").fill("What can this animal hunt?")
    keys(page, "Enter")
    expect(page.locator(".answer")).to_contain_text("mice")
    expect(page.locator("#answered .results")).to_contain_text("hunt mice")


def test_a_phone_in_the_dark_with_a_token_and_more_than_a_page_of_images(visit, kennel):
    for number in range(67):
        save(blotchy(3 + number), kennel / f"{number:02}{MARKUP}.jpg")
    page = visit(index_without_models(kennel), access=Access(token=TOKEN), viewport=(360, 700), dark=True)
    page.get_by_role("textbox", name="Token").fill(TOKEN)
    keys(page, "Enter")
    tiles = page.locator(".tile")
    expect(tiles).to_have_count(60)
    expect(page.locator("#count")).to_have_text("70 images")
    assert seen(tiles.first.locator("img")).width > 50
    assert not tiles.last.locator("img").evaluate("image => image.naturalWidth")
    assert max(Image.open(io.BytesIO(page.screenshot())).getpixel((2, 400))[:3]) < 40
    tiles.last.scroll_into_view_if_needed()
    expect(tiles).to_have_count(70)

    # A review of the last image of a page goes on to the next page.
    last = tiles.nth(59).get_attribute("href")
    page.goto(f"{page.url}{last}&q=dog")
    keys(opened(page, f"59{MARKUP}.jpg"), "m")
    opened(page, f"60{MARKUP}.jpg")
    expect(page.locator("#facts")).to_contain_text("61 of 70")
    assert stored(page, kennel / f"59{MARKUP}.jpg").complete_labels == ("dog",)
    assert page.evaluate("[document.documentElement, viewer].every(e => e.scrollWidth <= 360)")
    nameless = "c => !(c.labels?.length || c.ariaLabel || c.hidden || c.matches('button'))"
    assert page.evaluate(f"[...document.querySelectorAll('input, select, textarea')].filter({nameless}).length") == 0


@contextmanager
def proxy_to(port):
    """The port of a proxy on loopback that passes requests on as they are, `Host` included."""

    def pipe(source, target):
        with suppress(OSError):
            while data := source.recv(2**16):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as upstream:
                threading.Thread(target=pipe, args=(self.request, upstream), daemon=True).start()
                pipe(upstream, self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever).start()
        try:
            yield proxy.server_address[1]
        finally:
            proxy.shutdown()


def test_a_further_name_is_served_through_a_proxy_on_loopback(visit, kennel):
    options = ["--port=0", "--no-update", "--no-browser", "--device=cpu", f"--allow-host={NAME}", f"--token={TOKEN}"]
    command = [sys.executable, "-m", "foveal", "serve", kennel, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            with proxy_to(urlsplit(server.stdout.readline().strip()).port) as port:
                with httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client:
                    bearer = {"Authorization": f"Bearer {TOKEN}"}
                    assert client.get("/api/images", headers={"Host": NAME}).status_code == 401
                    assert client.get("/api/images", headers={"Host": "other.test"} | bearer).status_code == 403
                page = visit(f"http://{NAME}:{port}")
                page.get_by_role("textbox", name="Token").fill(TOKEN)
                keys(page, "Enter")
                open_image(page, "a.jpg").get_by_label(re.compile("Caption of")).fill("Through the proxy.")
                keys(page, "Enter")
                assert stored(page, kennel / "a.jpg").caption == "Through the proxy."
        finally:
            server.terminate()
