"""`opdiff env add | list | remove`"""

import argparse
import sys

from opdiff.sides.environments import Environment, environments, environments_home


def configure(parser: argparse.ArgumentParser) -> None:
    action = parser.add_subparsers(dest="action", metavar="ACTION", required=True).add_parser
    add = action("add", help="install a build with your pip settings, unless it is installed").add_argument
    add("names", nargs="+", metavar="FRAMEWORK@BUILD", help="such as paddle@3.0.0")
    add("--package", action="append", default=[], metavar="SPEC", help="a requirement or wheel to install")
    add("--index-url", metavar="URL", help="as for pip")
    add("--extra-index-url", metavar="URL", help="as for pip")
    add("--python", metavar="INTERPRETER", help="default: the one that runs opdiff")
    action("list", help="show the environments")
    action("remove", help="delete environments").add_argument("names", nargs="+", metavar="FRAMEWORK@BUILD")


def run(args: argparse.Namespace) -> int:
    chosen = environments() if args.action == "list" else [Environment(name) for name in args.names]
    if not chosen:
        print(f"No environments in {environments_home()}. Try: opdiff env add paddle@3.0.0", file=sys.stderr)
    for environment in chosen:
        if args.action == "add":
            indexes = {"--index-url": args.index_url, "--extra-index-url": args.extra_index_url}
            options = [f"{option}={url}" for option, url in indexes.items() if url]
            is_new = environment.add(args.package, args.python or "", options)
            print(f"{environment.name} is {'ready' if is_new else 'there already'}: {environment.holds}")
        elif args.action == "remove":
            environment.remove()
            print(f"{environment.name} is removed")
        else:
            holds = environment.holds if environment.is_ready else "unfinished; add it again"
            print(f"{environment.name:<16} {holds:<26} {environment.folder}")
    return 0
