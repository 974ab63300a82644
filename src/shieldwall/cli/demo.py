def demo() -> None:
    """Run"""
