"""Editing what histories hold in the KV cache.

A page is written only by its one holder, and only past what it has stored. So an edit takes the
slots that it changes out of their pages, as records, and they get new pages when they next run.

Where layers keep only a tail, no slot can be changed. An edit then drops all, and the tokens are read again.
As in paging, each change to a history is one statement.
"""

from puna.engine.paging import Paging
from puna.graph.batch import PAGE_TOKENS
from puna.memory.history import History, common_length
from puna.memory.pages import PageTable


class Cache(Paging):
    def edit(self, history: History, slots: list[int], positions: list[int], later: list[int]) -> None:
        """Keep only these of the stored slots, and then the tokens `later`.

        `positions` has the new position of each slot, and may go on to those of the later tokens.
        """
        before = history.positions(0, history.stored)
        same = min(common_length(slots, list(range(len(slots)))), common_length(positions, before))
        if self.tails.exist:
            self._read_again(history, [history.tokens[slot] for slot in slots] + later, positions, same)
            return
        whole = min(same, history.in_pages) // PAGE_TOKENS
        first, released = whole * PAGE_TOKENS, history.table.pages[whole:]
        records = self.records(history, slots[first:])
        if same < len(slots):
            distances = [new - before[slot] for slot, new in zip(slots, positions, strict=False)]
            self._backend.cache.move(records, distances[first:])
        unedited = min(history.unedited, same)
        edited = unedited < len(slots) or positions != list(range(len(positions)))
        vars(history).update(
            tokens=[history.tokens[slot] for slot in slots] + later,
            stored=len(slots),
            table=history.table.first(whole),
            records=records,
            edited_from=unedited if edited else None,
            placed=positions if edited else [],
        )
        self.pool.release(released)

    def follow(self, history: History, tokens: list[int], reusable: int) -> None:
        """Make these its tokens. It keeps what it has stored of the first `reusable`."""
        common = common_length(history.tokens, tokens)
        kept = min(common, reusable, history.stored)
        history.prompt_end = len(tokens)
        if kept < history.stored or common < len(history.placed):
            self.edit(history, list(range(kept)), history.positions(0, common), tokens[kept:])
        else:
            history.tokens = tokens.copy()

    def copy(self, history: History, twin: History) -> None:
        """Fill an empty history, which shares the other's full pages."""
        table = history.table.first(history.in_pages // PAGE_TOKENS)
        records = self.records(history, range(len(table.pages) * PAGE_TOKENS, history.stored))
        self.parked[twin] = None
        self.pool.hold(table.pages)
        own = {"tokens": history.tokens.copy(), "table": table, "records": records, "kept": twin.kept}
        vars(twin).update(vars(history) | own | {"tail": self.tail(history)})

    def _read_again(self, history: History, tokens: list[int], positions: list[int], same: int) -> None:
        """Unless all that is stored stays the `same`. The prefix index may still serve much of it."""
        natural = common_length(positions, list(range(len(positions))))
        edited_from = None if natural == len(positions) else natural
        change = {
            "tokens": tokens,
            "placed": [] if edited_from is None else positions,
            "edited_from": edited_from,
        }
        if same < history.stored:
            pages = history.table.pages
            vars(history).update(change, table=PageTable(), stored=0, records=None, tail=None)
            self.pool.release(pages)
            self.tails.release(history)
        else:  # What was loaded from outside stays out of the index.
            limits = [each for each in (edited_from, history.edited_from) if each is not None]
            vars(history).update(change, edited_from=min(limits, default=None))
