"""Guards on the installed libraries."""

import socket

import httpcore2


def test_hub_transport_connects_with_very_long_timeout():
    """httpcore2 2.19 raises OverflowError here, so the Hub client cannot download any model."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        connection = httpcore2.SyncBackend().connect_tcp(*server.getsockname(), timeout=1.5e9)
        assert connection.get_extra_info("server_addr") == server.getsockname()
        connection.close()
