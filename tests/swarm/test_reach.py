"""How members find each other, and who is let in."""

import contextlib
import os
import resource
import shutil
import socket
from pathlib import Path

import pytest
from nodes import free_address, until


def test_members_that_only_dial_take_full_part_and_find_a_second_host(gated):
    founder, *diallers = gated.gather(2, "--listen", "none")
    founder.wait_to_log("only one member accepts connections")
    host = gated.bring(founder, "host")
    gated.reach(2, founder, host, *diallers)
    founder.kill()
    before = gated.reach(4, host, *diallers)
    after = gated.finish(host, *diallers)
    assert all(end["updates"] > status["updates"] for status, end in zip(before, after, strict=True))
    assert after[1]["listen"] is None


def test_others_dial_the_announced_port_and_not_the_listening_one(gated, relay_to):
    inside = free_address()
    outside = relay_to(inside)
    founder = gated.start("--listen", "127.0.0.1:0")
    behind = gated.bring(founder, "behind", "--listen", inside, "--announce", outside.address)
    dialler = gated.bring(founder, "dialler", "--listen", "none")
    gated.reach(2, founder, behind, dialler)
    founder.kill()
    assert [link["address"] for link in gated.reach(4, behind, dialler)[1]["links"]] == [outside.address]
    assert outside.connections and inside not in (dialler.folder / "peers.txt").read_text()
    gated.finish(behind, dialler)


def test_host_names_and_ipv6(gated):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    founder = gated.start("--listen", "localhost:0")
    invite = gated.invite(founder)
    by_name = gated.join(founder.address, invite, "--listen", "[::1]:0")
    by_ipv6 = gated.join(by_name.address, invite)
    assert founder.address.startswith("localhost:") and by_ipv6.address.startswith("[::1]:")
    gated.reach(2, founder, by_name, by_ipv6)
    gated.finish(founder, by_name, by_ipv6)


def test_a_thousand_idle_connections_keep_nobody_out(gated):
    def usual_limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))

    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    founder = gated.start("--listen", "127.0.0.1:0", preexec_fn=usual_limit)
    host, port = founder.address.split(":")
    with contextlib.ExitStack() as stack:
        for number in range(1000):
            idle = stack.enter_context(socket.create_connection((host, int(port))))
            idle.sendall(b"hearsay\1\0"[: number % 10])
        joiner = gated.bring(founder, "joiner")
        gated.reach(2, founder, joiner)
        assert len(list(Path(f"/proc/{founder.process.pid}/fd").iterdir())) < 300
        gated.finish(founder, joiner)


def check_shut_out(node, name):
    assert f"this node's invite, '{name}', is revoked" in node.finish(status=1)["error"]


def test_revoking_in_the_folder_of_a_running_founder(gated, hearsay):
    founder, kept, revoked = nodes = gated.gather(2)
    before = gated.reach(2, *nodes)[0]
    assert hearsay.json("revoke", "--dir", founder.folder, "member-2")["delivered"]
    check_shut_out(revoked, "member-2")
    assert gated.reach(2, founder, kept)[0]["state_hash"] == before["state_hash"]

    # The others remember it, with the founder gone and after a restart.
    until(lambda: list(kept.folder.glob("revoked/*[0-9a-f]")), "the revocation to be stored")
    founder.kill()
    kept.kill()
    kept.run()
    newcomer = gated.join(kept.address, revoked.folder / "node.invite")
    check_shut_out(newcomer, "member-2")
    assert not newcomer.folder.exists()


def test_revoking_in_the_folder_of_a_stopped_founder_tells_the_members_that_it_remembers(gated, hearsay):
    founder, kept, revoked = gated.gather(2)
    founder.stop()
    assert hearsay.json("revoke", "--dir", founder.folder, "member-2")["delivered"]
    check_shut_out(revoked, "member-2")
    gated.reach(2, kept)


def test_a_revocation_that_reached_nobody_holds_once_the_founder_runs(gated, hearsay):
    founder = gated.start("--listen", free_address())
    address, invite = founder.address, gated.invite(founder, "lost")
    founder.stop()
    assert not hearsay.json("revoke", "--dir", founder.folder, "lost")["delivered"]
    (revocation,) = founder.folder.glob("revoked/*")
    assert revocation.stat().st_mode == (founder.folder / "run.spec").stat().st_mode, "another user may run the node"
    founder.run()
    check_shut_out(gated.join(address, invite), "lost")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_root_leaves_the_lists_of_invites_and_revocations_to_the_folders_owner(gated, hearsay):
    founder = gated.start()
    gated.finish(founder)
    os.chown(founder.folder, 1234, 5678)
    gated.invite(founder, "lost")
    hearsay.run("revoke", "--dir", founder.folder, "lost")
    for name in ("invited.txt", "revoked"):
        about = (founder.folder / name).stat()
        assert (about.st_uid, about.st_gid) == (1234, 5678)


def test_a_copy_of_the_owners_key_invites_and_revokes_with_the_founder_gone(gated, hearsay, tmp_path):
    founder, kept, revoked = gated.gather(2)
    key = shutil.copy(founder.folder / "owner.key", tmp_path)
    founder.kill()
    shutil.rmtree(founder.folder)
    owner = ("--owner-key", key, "--via", kept.address)
    assert hearsay.json("revoke", *owner, "member-2")["delivered"]
    check_shut_out(revoked, "member-2")
    assert "revoked for good" in hearsay.run("invite", *owner, "--name", "member-2", status=2).stderr

    # With a new invite, the same folder goes on.
    invite = tmp_path / "new.invite"
    invite.write_text(hearsay.run("invite", *owner, "--name", "pardoned").stdout)
    pardoned = gated.join(kept.address, invite, name="member-2")
    gated.reach(2, kept, pardoned)
    gated.finish(kept, pardoned)


def test_revoking_by_way_of_a_member_that_is_down_fails(gated, hearsay):
    founder = gated.start()
    gated.invite(founder)
    owner = ("--owner-key", founder.folder / "owner.key", "--via", free_address())
    assert "no node of the run answered" in hearsay.run("revoke", *owner, "guest", status=1).stderr
