"""The `certa` command as a process of its own."""

from certa_client.cli import main
from certa_model.optional import shut_out_pandas


def run() -> None:
    shut_out_pandas()
    main()


if __name__ == "__main__":
    run()
