"""The DNS wire format. Replies hold only the cluster's records; no query is forwarded."""

from collections.abc import Iterable

from dns import exception, flags, message, name, opcode, rcode, rdata, rdataclass, rdatatype
from dns.rrset import RRset

from berth.simulator.cluster import Cluster
from berth.simulator.network.dns import SOA, DnsRecord, resolve_query

_PLAIN_UDP_BYTES, _EDNS_BYTES, _TCP_BYTES = 512, 1232, 65535
_MAX_RECORDS = _TCP_BYTES // 16  # a record takes at least 16 bytes


def build_reply(cluster: Cluster, wire: bytes, *, over_tcp: bool) -> bytes | None:
    """Return the encoded reply to the message `wire`, or None if it is not a valid query."""
    try:
        query = message.from_wire(wire)
        reply = message.make_response(query, our_payload=_EDNS_BYTES)
    except exception.DNSException, ValueError:
        return None
    reply.set_rcode(_populate_reply(cluster, query, reply))
    max_bytes = _TCP_BYTES if over_tcp else max(_PLAIN_UDP_BYTES, min(query.payload, _EDNS_BYTES))
    return reply.to_wire(max_size=max_bytes, prefer_truncation=True)


def _populate_reply(cluster: Cluster, query: message.Message, reply: message.Message) -> rcode.Rcode:
    """Add the records for `query` to `reply`, and return the response code."""
    if query.opcode() != opcode.QUERY:
        return rcode.NOTIMP
    if len(query.question) != 1:
        reply.question = []
        return rcode.FORMERR
    if query.edns > 0:
        return rcode.BADVERS
    question = query.question[0]
    result = resolve_query(cluster, question.name.to_text(), rdatatype.to_text(question.rdtype))
    if result is None or question.rdclass != rdataclass.IN:
        return rcode.REFUSED
    reply.flags |= flags.AA
    try:
        _add_records(reply, reply.answer, result.answers[:_MAX_RECORDS])
        _add_records(reply, reply.additional, result.additional[:_MAX_RECORDS])
    except exception.DNSException:  # a cluster dump may contain an invalid address or name
        reply.answer, reply.additional = [], []
        return rcode.SERVFAIL
    if not result.answers:
        _add_records(reply, reply.authority, [SOA])
    return rcode.from_text(result.rcode)


def _add_records(reply: message.Message, section: list[RRset], records: Iterable[DnsRecord]) -> None:
    for record in records:
        data = rdata.from_text(rdataclass.IN, record.type, record.value)
        owner = name.from_text(record.name)
        reply.find_rrset(section, owner, rdataclass.IN, data.rdtype, create=True).add(data, record.ttl)
