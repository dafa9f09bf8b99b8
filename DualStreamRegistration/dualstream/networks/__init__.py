"""The networks. Each has an ``IDENTIFIER`` and an ``architecture`` (its constructor's arguments) for weights files."""
