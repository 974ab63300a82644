def serve() -> None:
    """Serve a defense over HTTP."""
