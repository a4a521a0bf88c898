"""The faults that any process can be given."""

import os
import signal
import sys

if sys.platform == "win32":
    import psutil


class Faultable:
    """For a class whose `process` is a `subprocess.Popen`."""

    def freeze(self):
        """Returns once the process has stopped, or has exited."""
        if sys.platform == "win32":
            psutil.Process(self.process.pid).suspend()
            return
        self.process.send_signal(signal.SIGSTOP)
        # The other threads run on until the one that takes the signal gets a core, so wait for
        # them all. On macOS, Python has no `waitid` before 3.13.
        if self.process.returncode is None and hasattr(os, "waitid"):
            os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def thaw(self):
        if sys.platform == "win32":
            psutil.Process(self.process.pid).resume()
        else:
            self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()
