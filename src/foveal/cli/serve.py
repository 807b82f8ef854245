"""`foveal serve`."""

import contextlib
import signal
from pathlib import Path
from typing import Annotated

import typer

from foveal.cli.shared import Articles, Device, Examples, Facts, Json, NoUpdate, print_notice, print_result, printable

PORT = 8765


def serve(
    folder: Annotated[Path, typer.Argument(help="The folder to show, with its subfolders.")],
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 takes any free port.")] = PORT,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The address to listen on. Any but loopback needs --token.")
    ] = "127.0.0.1",
    token: Annotated[
        str | None,
        typer.Option(metavar="TEXT", envvar="FOVEAL_TOKEN", help="The secret that clients give. Default: a new one."),
    ] = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A further name of this server. Needs --token.")
    ] = None,
    model: Annotated[
        list[Path] | None, typer.Option(metavar="RUN", help="A trained run to offer for its task. Repeat for more.")
    ] = None,
    facts: Facts = None,
    articles: Articles = None,
    examples: Examples = None,
    no_update: NoUpdate = False,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Do not open the page.")] = False,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Open a page to search, caption and review a folder. An HTTP API lies under it."""
    from foveal.web.app import create_app, listen, make_server, open_page
    from foveal.web.browser import Browser
    from foveal.web.guard import Access

    access = Access(host, token, allow_host or ())
    made = access.token if token is None else None
    browser = Browser(folder, runs=model or (), facts=facts, articles=articles, examples=examples, device=device)
    server = make_server(create_app(browser, access, update=not no_update))
    with listen(host, port) as listener:
        url = f"http://{_url_host(host)}:{listener.getsockname()[1]}/"
        shown = f"{url}?token={made}" if made else url  # a token that was given is not repeated in logs
        print_result({"url": shown, "token": made}, as_json, printable(shown))
        print_notice(f"Serving {browser.folder}. Ctrl+C stops.")
        if not access.local:
            print_notice("Other machines can connect with the token. The connection is not encrypted.")
        if not no_browser:
            open_page(f"{url}?token={access.ticket}")
        # These end it as Ctrl+C does, so that the store is closed. One that `nohup` has switched off stays off.
        for ending in signal.Signals:
            if ending.name in ("SIGTERM", "SIGHUP") and signal.getsignal(ending) == signal.SIG_DFL:
                signal.signal(ending, lambda *_: setattr(server, "should_exit", True))
        with contextlib.suppress(KeyboardInterrupt):
            server.run([listener])


def _url_host(host: str) -> str:
    if host in ("0.0.0.0", "::"):
        return "localhost"
    return f"[{host}]" if ":" in host else host
