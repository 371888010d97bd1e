"""From the proposal that a user names to the one that the sampler runs."""

from qsurrogate._checks import check_count
from qsurrogate.errors import InputError
from qsurrogate.proposals.base import Pooled, Proposal
from qsurrogate.proposals.block import DEFAULT_SIZE, Block, LevelBlock
from qsurrogate.proposals.trotter import Layered
from qsurrogate.spins import Space

WHOLE_CIRCUIT_STATES = 2**9  # beyond this, simulating the whole circuit costs more than the rest of a training step


def adapted(proposal: Proposal, space: Space, block_size: int | None, alone: bool) -> Proposal:
    """Gives a circuit the sector and, if it is simulated, a `Block` if that is asked for or the space is large.

    It is `alone` if no sweeps surround it.
    """
    n, sector = space.n, space.sector
    if space.qudits:
        trotter, size = (proposal.trotter, proposal.size) if isinstance(proposal, Block) else (proposal, DEFAULT_SIZE)
        if not isinstance(trotter, Layered):
            raise InputError(
                "On sites with many levels, or with a total on only some of them, the proposal must be a simulated "
                f"`Trotter`, `Schedule` or `Block`, but is a {type(proposal).__name__}."
            )
        return LevelBlock(trotter, size if block_size is None else block_size, qudits=space.qudits)
    if getattr(proposal, "takes_sector", False):
        proposal = proposal.replace(sector=proposal.sector or sector)
    if isinstance(proposal, Pooled):
        return proposal.for_sampler(block_size, alone)
    if isinstance(proposal, Block) and block_size is not None:
        return proposal.replace(size=block_size)
    if not isinstance(proposal, Layered):
        if block_size is not None:
            raise InputError("`block_size` applies to a circuit only. Leave it out.")
        return proposal
    if block_size is None and space.size > WHOLE_CIRCUIT_STATES:
        block_size = max(DEFAULT_SIZE, 2 * len(sector.sites) if sector else 0)
    if block_size is None or check_count("block_size", block_size) >= n:
        return proposal
    return Block(proposal, block_size)
