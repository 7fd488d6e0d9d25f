"""The embedded cluster: API server, DNS listener and web page."""

PLATFORM = "berth/lab"  # the `platform` of /version, where a real server reports its OS and architecture
