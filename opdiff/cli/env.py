"""`opdiff env add | list | remove`"""

import argparse
import sys

from opdiff.sides.environments import Environment, environments, environments_home


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    adding = actions.add_parser("add", help="install a build with your pip settings, unless it is installed")
    adding.set_defaults(action=_add)
    add = adding.add_argument
    add("names", nargs="+", metavar="FRAMEWORK@BUILD", help="such as paddle@3.0.0")
    add("--package", action="append", default=[], metavar="SPEC", help="a requirement or wheel to install")
    add("--index-url", metavar="URL", help="as for pip")
    add("--extra-index-url", metavar="URL", help="as for pip")
    add("--python", metavar="INTERPRETER", help="default: the one that runs opdiff")
    actions.add_parser("list", help="show the environments").set_defaults(action=_list)
    remove = actions.add_parser("remove", help="delete environments")
    remove.add_argument("names", nargs="+", metavar="FRAMEWORK@BUILD")
    remove.set_defaults(action=_remove)


def run(args: argparse.Namespace) -> int:
    args.action(args)
    return 0


def _add(args: argparse.Namespace) -> None:
    indexes = {"--index-url": args.index_url, "--extra-index-url": args.extra_index_url}
    options = [f"{option}={url}" for option, url in indexes.items() if url]
    for environment in [Environment(name) for name in args.names]:
        is_new = environment.add(args.package, args.python or "", options)
        print(f"{environment.name} is {'ready' if is_new else 'there already'}: {environment.holds}")


def _list(args: argparse.Namespace) -> None:
    if not (found := environments()):
        print(f"No environments in {environments_home()}. Try: opdiff env add paddle@3.0.0", file=sys.stderr)
    for environment in found:
        holds = environment.holds if environment.is_ready else "unfinished; add it again"
        print(f"{environment.name:<16} {holds:<26} {environment.folder}")


def _remove(args: argparse.Namespace) -> None:
    for environment in [Environment(name) for name in args.names]:
        environment.remove()
        print(f"{environment.name} is removed")
