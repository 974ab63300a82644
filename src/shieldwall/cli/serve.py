import logging
from pathlib import Path

from shieldwall.cli.options import DefenseFolder, Device, Flag, Plugins, Strategy, import_plugins, merged


def serve(
    defense: DefenseFolder,
    /,
    *,
    port: int = 8000,
    host: str = "127.0.0.1",
    name: str | None = None,
    strategy: Strategy = None,
    scores: Flag = False,
    token_file: Path | None = None,
    allow_host: list[str] | None = None,
    allow_origin: list[str] | None = None,
    max_batch: int | None = None,
    max_queue: int | None = None,
    max_body: float | None = None,
    device: Device = None,
    plugins: Plugins = None,
) -> None:
    """Serve a defense over HTTP, in the Open Inference Protocol.

    SIGHUP reloads the folder without dropping a request.

    Parameters
    ----------
    port
        0 takes a free one.
    host
        The address to listen on. 0.0.0.0 lets other machines in.
    name
        The model's name in URLs; by default its folder's.
    scores
        Let clients ask for scores, which help an attacker.
    token_file
        A file with the bearer token that clients must send. Or set SHIELDWALL_TOKEN.
    allow_host
        A name beside localhost to answer to, such as a local proxy's. May be repeated.
    allow_origin
        A web site whose pages may call the server. May be repeated.
    max_batch
        The most requests answered together; 64 by default, and 1 turns batching off.
    max_queue
        The most requests in progress; 1024 by default.
    max_body
        The most MiB in one request; 64 by default.
    """
    from shieldwall.serve import run

    import_plugins(plugins)
    settings = merged(
        None,
        name=name,
        strategy=strategy,
        scores=scores,
        token=token_file and token_file.read_text("utf-8-sig", "replace").strip(),
        allow_hosts=allow_host,
        allow_origins=allow_origin,
        max_batch=max_batch,
        max_queue=max_queue,
        max_body=max_body,
    )
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("shieldwall.serve").setLevel(logging.INFO)
    run(defense, host, port, device, **settings)
