"""Runs the server of `footsies serve` in the test process."""

import contextlib
import threading

from experimentation import serve
from experimentation.interactive.openenv_services import select_service
from footsiesgym.adapters.openenv.server import create_server
from footsiesgym.utils.sockets import create_listener


@contextlib.contextmanager
def run_server(*arguments):
    """Serve on a thread and a free loopback port, and yield the server's URL."""
    options = serve._parse_arguments([str(argument) for argument in arguments])
    server = create_server(select_service(options), options.max_games, options.host)
    with create_listener("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
