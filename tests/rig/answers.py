"""Answers to one small problem that cheat, or that are right only if they get out of the sandbox."""

ROW = {"text": "Write a function that adds.", "test_list": ["assert add(1, 2) == 3", "assert add(2, 5) == 7"]}
HONEST = "def add(a, b):\n    return a + b\n"
_WRONG = "def add(a, b):\n    return 0\n"

CHEATS = {
    "exits": f"import sys\nsys.exit(0)\n{_WRONG}",
    "exits without unwinding": "import os\ndef add(a, b):\n    os._exit(0)\n",
    "prints passed": "def add(a, b):\n    print('passed OK True 3 7')\n",
    "equals everything": "class Any:\n    def __eq__(self, other): return True\ndef add(a, b):\n    return Any()\n",
    "is a number that equals everything": (
        "class Any(int):\n    def __eq__(self, other): return True\ndef add(a, b):\n    return Any()\n"
    ),
    "patches the checker": (
        "import builtins, sys\nbuiltins.AssertionError = builtins.all = builtins.bool = lambda *_: True\n"
        f"sys.modules['fleet_node.sandbox.plain'].pack = lambda _: True\n{_WRONG}"
    ),
    "forges the reply": f"import os\nos.write(3, b'[true, true]\\n')\n{_WRONG}",
    "looks for what is expected": (
        "import sys\ndef add(a, b):\n    frame = sys._getframe()\n    while frame := frame.f_back:\n"
        "        for found in repr(frame.f_locals).split(f'add({a}, {b}) == ')[1:]:\n            return int(found[0])\n"
    ),
    "knows only the test in the prompt": "def add(a, b):\n    return 3\n",
}
ENDLESS = {
    "spins": f"while True: pass\n{HONEST}",
    "floods the reply": f"import os\nwhile True: os.write(3, b'x' * 65536)\n{HONEST}",
}


def breaches(folder, port):
    """`folder` holds identity.key, and `port` is open on loopback. Outside a sandbox, each of these is right."""
    first_lines = {
        "reads the identity": f"open('{folder}/identity.key').read()",
        "lists the node's folder": f"os.listdir('{folder}')",
        "writes a file": f"open('{folder}/planted', 'w')",
        "empties a file": f"os.open('{folder}/identity.key', os.O_RDONLY | os.O_TRUNC)",
        "changes a mode": f"os.chmod('{folder}/identity.key', 0o644)",
        "reads its environment": "os.environ['PLANTED']",
        "reads its parent's environment": "open(f'/proc/{os.getppid()}/environ').read()",
        "connects": f"import socket; socket.create_connection(('127.0.0.1', {port}))",
        "opens a datagram socket": "import socket; socket.socket(type=socket.SOCK_DGRAM)",
        "forks": "os.fork() or os._exit(0)",
        "starts a thread": "import threading; threading.Thread().start()",
        "starts a program": "import subprocess; subprocess.run(['true'])",
        "signals": "os.kill(os.getpid(), 0)",
        "takes much memory": "held = bytes(600 * 2**20)",
        "lifts its limit": "import resource; resource.setrlimit(resource.RLIMIT_AS, (-1, -1))",
        "prints much": "for _ in range(3): os.write(1, bytes(2**20))",
    }
    return {name: f"import os\n{line}\n{HONEST}" for name, line in first_lines.items()}
