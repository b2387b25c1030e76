"""The parts of one serving process, which both servicers work with."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from toolcrib.v1 import tools_pb2 as pb
from toolcrib_server.engine.resolver import Resolver
from toolcrib_server.engine.sessions import Conversation, take_conversation
from toolcrib_server.engine.setups import Setup
from toolcrib_server.policy.items import PolicyView
from toolcrib_server.rpc.access import Caller
from toolcrib_server.rpc.options import Options
from toolcrib_server.rpc.replies import Replies
from toolcrib_server.search.embeddings import Embeddings
from toolcrib_server.search.searcher import Searcher
from toolcrib_server.store.database import Database
from toolcrib_server.store.log_writer import LogWriter
from toolcrib_server.store.migrate import bring_up_to_date
from toolcrib_server.store.mirror import Mirror
from toolcrib_server.store.toolsets import Toolsets
from toolcrib_server.store.vectors import Vectors


@dataclass(frozen=True, slots=True)
class Core:
    options: Options
    database: Database
    mirror: Mirror
    toolsets: Toolsets
    vectors: Vectors
    log: LogWriter
    resolver: Resolver
    replies: Replies
    searcher: Searcher

    @property
    def is_too_stale(self) -> bool:
        return self.mirror.staleness > self.options.max_stale

    def open(self, session: pb.Session, caller: Caller) -> tuple[Setup, Conversation, PolicyView]:
        """All that the engine needs to decide a session, which is used up."""
        if caller.name:
            session.client = caller.client(session.client)
        conversation = take_conversation(session)
        view = self.mirror.view(conversation.pinned_revision)
        return self.resolver.setup(session), conversation, view

    def flush(self) -> None:
        """Toolsets go first, so that a logged call can always be replayed."""
        self.toolsets.flush()
        self.log.flush()


@contextmanager
def opened_core(options: Options) -> Iterator[Core]:
    with closing(Database(options.db)) as database:
        bring_up_to_date(database)
        mirror, toolsets, vectors = Mirror(database), Toolsets(database), Vectors(database)
        resolver = Resolver(toolsets)
        with closing(Embeddings(options.embedding_model, vectors)) as embeddings:
            yield Core(
                options=options,
                database=database,
                mirror=mirror,
                toolsets=toolsets,
                vectors=vectors,
                log=LogWriter(database),
                resolver=resolver,
                replies=Replies(resolver, embeddings),
                searcher=Searcher(embeddings),
            )
