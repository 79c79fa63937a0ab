"""What trtexec recorded about a build or a run, and what that means."""
