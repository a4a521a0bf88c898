"""The faults that any process can be given."""

import signal


class Faultable:
    """For a class whose `process` is a `subprocess.Popen`."""

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()
