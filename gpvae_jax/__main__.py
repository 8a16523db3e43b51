"""`python -m gpvae_jax` is the `gpvae` command."""

from gpvae_jax.cli import main

raise SystemExit(main())
