"""The `gpvae` command: argument parsing and printing only."""

import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from gpvae_jax.cli.flags import rewrite_as_flags
from gpvae_jax.cli.parser import make_parser
from gpvae_jax.errors import GpvaeError, Interrupted


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command, and returns the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Not every locale has a ±.
    try:
        options = vars(make_parser().parse_args(arguments))
        # Importing and tracing make a million long-lived objects, which are slow to traverse.
        gc.set_threshold(100_000)
        from gpvae_jax.cli import commands, process  # After parsing, so --help loads no JAX.

        with warnings.catch_warnings():
            warnings.showwarning = process.show_warning
            warnings.filterwarnings("always", process.CACHE_FAILURE.pattern)
            commands.run_command(**options)
    except Interrupted as interruption:
        print(interruption, file=sys.stderr)
        return 128 + interruption.signal_number
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # The reader, such as `head`, has closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (GpvaeError, OSError) as error:
        print(f"gpvae: {rewrite_as_flags(str(error))}", file=sys.stderr)
        return 1
    except (MemoryError, RuntimeError) as error:  # XLA raises the second kind.
        if isinstance(error, RuntimeError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        print(
            f"gpvae: Out of memory. {' '.join(str(error).split())[:200]}\n"
            "Lower --batch-size, --latent-dim or --chains, or use smaller examples.",
            file=sys.stderr,
        )
        return 1
    return 0
