"""The built-in configs. Hydra reads them as pkg://sweeper.conf."""
