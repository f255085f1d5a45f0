"""The parts of the checks that start a server."""
