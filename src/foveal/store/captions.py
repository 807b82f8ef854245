"""Models' captions, stored by content."""

from collections.abc import Iterable, Mapping, Sequence

from foveal.store.sqlite import Database

DEFAULT_CAPTIONER = "default"  # in every release, so that a new default model leaves stored captions as they are


class CaptionTables:
    def __init__(self, database: Database) -> None:
        self._database = database

    def caption(self, content: bytes, captioner: str) -> tuple[str, float] | None:
        sql = "SELECT text, score FROM captions WHERE content = ? AND captioner = ?"
        return next(iter(self._database.query(sql, (content, captioner))), None)

    def captions(self, contents: Sequence[bytes], captioner: str) -> dict[bytes, tuple[str, float]]:
        """The same for a page of contents. Those without a caption are left out."""
        marks = ", ".join("?" * len(contents))
        sql = f"SELECT content, text, score FROM captions WHERE +captioner = ? AND content IN ({marks})"
        return {row[0]: row[1:] for row in self._database.query(sql, [captioner, *contents])}

    def caption_of_pixels(self, pixels: bytes, captioner: str) -> tuple[str, float] | None:
        """One that was made for the same pixels in another file."""
        sql = "SELECT text, score FROM pixels CROSS JOIN captions USING (content) WHERE digest = ? AND captioner = ?"
        return next(iter(self._database.query(sql, (pixels, captioner))), None)

    def captions_by_pixels(self, captioner: str) -> dict[bytes, tuple[str, float]]:
        """All that `caption_of_pixels` would find."""
        sql = "SELECT digest, text, score FROM pixels CROSS JOIN captions USING (content) WHERE captioner = ?"
        return {row[0]: row[1:] for row in self._database.query(sql, (captioner,))}

    def has_written(self, contents: Iterable[bytes], text: str) -> bool:
        """Whether any model has given one of these contents this caption."""
        sql = "SELECT 1 FROM captions WHERE content = ? AND text = ?"
        return any(self._database.query(sql, (content, text)) for content in contents)

    def add_captions(
        self, captioner: str, captions: Mapping[bytes, tuple[str, float]], pixels: Iterable[tuple[bytes, bytes]] = ()
    ) -> None:
        """`pixels` pairs the digest of what the model saw with its content."""
        rows = [(content, captioner, *caption) for content, caption in captions.items()]
        with self._database.transaction() as connection:
            connection.executemany("INSERT OR REPLACE INTO captions VALUES (?, ?, ?, ?)", rows)
            connection.executemany("INSERT OR IGNORE INTO pixels VALUES (?, ?)", pixels)
