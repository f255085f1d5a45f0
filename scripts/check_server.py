"""Starts `warpline serve` on loopback, and uses it through real clients, schemathesis and nginx."""

import argparse
import os

from server_checks import clients, contract, deployment
from server_checks.process import reach_loopback_directly, serving


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="the command line's binary")
    binary = os.path.abspath(parser.parse_args().binary)
    reach_loopback_directly()
    with serving([binary, "serve", *clients.FLAGS]) as (_, url):
        clients.check(url)
        contract.check(url)
    deployment.check(binary)
    print("the server answered its clients, kept to its OpenAPI document, and lost no request behind nginx")


main()
