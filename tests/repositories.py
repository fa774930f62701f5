"""Makes a folder a git repository."""

import subprocess


def commit_all(folder):
    """Returns the commit."""
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    commit = [*author, "commit", "--no-verify", "--no-gpg-sign", "--allow-empty", "-m", "All"]
    for words in (["init"], ["add", "."], commit, ["rev-parse", "HEAD"]):
        done = subprocess.run(["git", *words], cwd=folder, capture_output=True, check=True)
    return done.stdout.decode().strip()
