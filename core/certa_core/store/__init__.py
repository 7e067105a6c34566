"""Collections as numbered manifests over immutable, mapped segments. See docs/format.md."""
