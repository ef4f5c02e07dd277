"""From a finding to its fix: the kernel's source, patches, reproducers and the pull request."""
