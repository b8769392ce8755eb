"""Control logs written by hand, by devices that are only a name and a key."""

from functools import cache
from hashlib import sha256

from operit.access.keys import DeviceKey
from operit.link.codec import encode
from operit.space import commands
from operit.space.log import ControlLog, operation_id, sign

NAMES = {}


@cache
def key(name):
    made = DeviceKey(sha256(name.encode()).digest())
    NAMES[made.node_id] = name
    return made


def node(name):
    return key(name).node_id


def profile(name):
    return commands.Profile(name, "user", "Test", "1", runs_storage=True)


class View:
    """One device's copy of a log. Two that write without hearing each other are concurrent."""

    def __init__(self, log):
        self.log = log

    @classmethod
    def founded(cls, founder, **members):
        signed = sign(key(founder), "", (), 0, commands.Found(profile(founder), "00"))
        view = cls(ControlLog(operation_id(signed)))
        view.log.add(signed)
        for name, role in members.items():
            view.admit(founder, name, role)
        return view

    def fork(self):
        return View(self.log.copy())

    def hear(self, *others):
        for other in others:
            for entry in other.log.entries.values():
                self.log.add(entry.signed)
        return self

    def write(self, author, command, at=0):
        return self.log.add(sign(key(author), self.log.space_id, self.log.heads, at, command))

    def do(self, author, command):
        entry = self.write(author, command)
        assert entry.rejection is None, entry.rejection
        return entry

    def refuses(self, author, command):
        return self.write(author, command).rejection.code

    def ask(self, gateway, *names):
        """Logs the request of the first, who brings the rest. Returns what admits them with a role."""
        nodes = {node(name): profile(name) for name in names}
        request = sha256(encode((names, self.log.heads))).hexdigest()
        application = commands.Application(request, "5", self.log.space_id, nodes, 1e9)
        self.write(gateway, commands.Ask(key(names[0]).sign(commands.APPLICATION, encode(application))))
        return lambda role: commands.Admit(request, "5", node(names[0]), nodes, role)

    def admit(self, admin, name, role="user"):
        return self.do(admin, self.ask(admin, name)(role))

    def remove(self, admin, name):
        return self.do(admin, commands.Remove(node(name)))

    def set_role(self, admin, name, role):
        return self.do(admin, commands.SetRole(node(name), role))

    def pad(self, author, count):
        """Makes what comes next replay later than the other side's operations."""
        for number in range(count):
            self.do(author, commands.SetProfile(commands.Profile(author, str(number), "Test", "1", True)))

    @property
    def roles(self):
        return {NAMES[node_id]: member.role for node_id, member in self.log.policy.members.items()}
