"""Commands, listed in the ``COMMANDS`` of each module. They import the API only when they run."""
