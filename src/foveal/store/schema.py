"""The store's formats. Each script takes a store from the format before it, and never changes once it is released.

Paths are the file system's own bytes, so that any name survives.
"""

_SCENES_AND_CAPTIONS = """
CREATE TABLE identity (uuid TEXT NOT NULL);
INSERT INTO identity VALUES (lower(hex(randomblob(16))));
CREATE TABLE pipelines (id INTEGER PRIMARY KEY, spec TEXT NOT NULL UNIQUE);
CREATE TABLE folders (path BLOB PRIMARY KEY, pipeline INTEGER NOT NULL, quick INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE files (
    path BLOB PRIMARY KEY, size INTEGER NOT NULL, modified_ns INTEGER NOT NULL, changed_ns INTEGER NOT NULL,
    inode INTEGER NOT NULL, content BLOB, error TEXT, missing INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;
CREATE INDEX files_by_inode ON files (inode);
CREATE TABLE scenes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, pipeline INTEGER NOT NULL, content BLOB NOT NULL, quick INTEGER NOT NULL,
    taken TEXT, width INTEGER NOT NULL, height INTEGER NOT NULL, labels TEXT NOT NULL, boxes BLOB NOT NULL,
    scores BLOB NOT NULL, vectors BLOB NOT NULL, UNIQUE (pipeline, content)
);
CREATE INDEX scenes_by_pipeline ON scenes (pipeline, content, quick);
CREATE TABLE captions (
    content BLOB NOT NULL, captioner TEXT NOT NULL, text TEXT NOT NULL, score REAL NOT NULL,
    PRIMARY KEY (content, captioner)
) WITHOUT ROWID;
CREATE TABLE caption_edits (
    path BLOB NOT NULL, content BLOB NOT NULL, text TEXT NOT NULL, edited_at TEXT NOT NULL, thumbnail BLOB NOT NULL,
    PRIMARY KEY (path, content)
);
CREATE INDEX caption_edits_by_content ON caption_edits (content);
CREATE TABLE sidecar_fields (
    path BLOB NOT NULL, field TEXT NOT NULL, content BLOB NOT NULL, text TEXT NOT NULL, origin TEXT NOT NULL,
    PRIMARY KEY (path, field)
) WITHOUT ROWID;
CREATE INDEX sidecar_fields_by_content ON sidecar_fields (content)
"""

# The log names each content whose files or scenes changed, and each scene that was dropped. It keeps the newest
# 100,000 entries. The triggers cannot meet a conflict, so the policy of the statement that fires them has no effect.
_CHANGE_LOG = """
CREATE TABLE changes (id INTEGER PRIMARY KEY AUTOINCREMENT, content BLOB, scene INTEGER);
CREATE TRIGGER trim_changes AFTER INSERT ON changes WHEN new.id % 1000 = 0 BEGIN
    DELETE FROM changes WHERE id <= new.id - 100000;
END;
CREATE TRIGGER file_added BEFORE INSERT ON files BEGIN
    INSERT INTO changes (content) SELECT content FROM files WHERE path = new.path;
    INSERT INTO changes (content) VALUES (new.content);
END;
CREATE TRIGGER file_changed AFTER UPDATE ON files BEGIN
    INSERT INTO changes (content) SELECT old.content UNION SELECT new.content;
END;
CREATE TRIGGER file_dropped AFTER DELETE ON files BEGIN
    INSERT INTO changes (content) VALUES (old.content);
END;
CREATE TRIGGER scene_added AFTER INSERT ON scenes BEGIN
    INSERT INTO changes (content) VALUES (new.content);
END;
CREATE TRIGGER scene_dropped AFTER DELETE ON scenes BEGIN
    INSERT INTO changes (scene) VALUES (old.id);
END;
CREATE INDEX files_by_content ON files (content, missing);
CREATE INDEX files_in_trouble ON files (path) WHERE missing OR error IS NOT NULL;
CREATE INDEX quick_scenes ON scenes (pipeline) WHERE quick;
CREATE INDEX scenes_by_date ON scenes (pipeline, taken) WHERE taken IS NOT NULL
"""

_REVIEWS = """
CREATE TABLE reviews (
    id INTEGER PRIMARY KEY AUTOINCREMENT, path BLOB NOT NULL, content BLOB NOT NULL, label TEXT NOT NULL,
    verdict TEXT NOT NULL, proposed TEXT NOT NULL, box TEXT NOT NULL, score REAL, width INTEGER NOT NULL,
    height INTEGER NOT NULL, reviewed_at TEXT NOT NULL, fingerprint BLOB NOT NULL, UNIQUE (content, label, proposed)
);
CREATE INDEX reviews_by_path ON reviews (path);
CREATE INDEX captions_by_score ON captions (captioner, score)
"""

# People's work moves from contents to tracked files, whose `caption`, `reviewed` and `labels` repeat what their
# history comes to. Earlier work is dated 0, so that every copy starts with it, as it did. Such files have no `digest`.
_TRACKED_FILES = """
CREATE TABLE tracked (
    id INTEGER PRIMARY KEY AUTOINCREMENT, path BLOB NOT NULL, content BLOB NOT NULL, inode INTEGER NOT NULL,
    born_ns INTEGER NOT NULL, modified_ns INTEGER NOT NULL, size INTEGER NOT NULL, digest BLOB,
    present INTEGER NOT NULL DEFAULT 1, caption TEXT, reviewed INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX tracked_by_path ON tracked (path);
CREATE INDEX tracked_by_content ON tracked (content);
CREATE INDEX tracked_by_inode ON tracked (inode);
CREATE INDEX tracked_earlier ON tracked (path) WHERE digest IS NULL;
CREATE TABLE sightings (
    content BLOB NOT NULL, file INTEGER NOT NULL, path BLOB NOT NULL, inode INTEGER NOT NULL, born_ns INTEGER NOT NULL,
    modified_ns INTEGER NOT NULL, version INTEGER NOT NULL, PRIMARY KEY (content, file, path, inode)
) WITHOUT ROWID;
CREATE INDEX sightings_by_path ON sightings (path);
CREATE INDEX sightings_by_inode ON sightings (inode);
CREATE INDEX sightings_by_file ON sightings (file);
CREATE TABLE fingerprints (
    content BLOB PRIMARY KEY, width INTEGER, height INTEGER, thumbnail BLOB NOT NULL, detail BLOB
);
CREATE INDEX fingerprints_by_middle ON fingerprints (substr(thumbnail, 1441, 192));
CREATE TABLE history (
    version INTEGER PRIMARY KEY AUTOINCREMENT, file INTEGER NOT NULL, made_ns INTEGER NOT NULL, action TEXT NOT NULL,
    undoes INTEGER, entries TEXT NOT NULL
);
CREATE INDEX history_by_file ON history (file);
CREATE TABLE labels (file INTEGER NOT NULL, name TEXT NOT NULL, PRIMARY KEY (file, name)) WITHOUT ROWID;
CREATE TABLE sidecar_words (
    id INTEGER PRIMARY KEY AUTOINCREMENT, file INTEGER NOT NULL, path BLOB NOT NULL, field TEXT NOT NULL,
    text TEXT NOT NULL, origin TEXT NOT NULL, UNIQUE (file, path, field, text)
);
CREATE INDEX sidecar_words_by_path ON sidecar_words (path);

INSERT INTO tracked (path, content, inode, born_ns, modified_ns, size, present)
SELECT path, old.content, coalesce(inode, 0), 0, coalesce(modified_ns, 0), coalesce(size, 0),
    coalesce(files.content = old.content, 1)
FROM (
    SELECT path, content FROM caption_edits UNION SELECT path, content FROM reviews
    UNION SELECT path, content FROM sidecar_fields
) AS old LEFT JOIN files USING (path);
INSERT OR IGNORE INTO fingerprints SELECT content, width, height, fingerprint, NULL FROM reviews;
INSERT OR IGNORE INTO fingerprints SELECT content, NULL, NULL, thumbnail, NULL FROM caption_edits;
INSERT INTO history (file, made_ns, action, entries)
SELECT tracked.id, 0, 'review', json_object('review ' || reviews.id, json_object(
    'label', label, 'verdict', verdict, 'proposed', json(proposed), 'box', json(box), 'score', score,
    'reviewed_at', reviewed_at
)) FROM reviews JOIN tracked USING (content) ORDER BY reviews.id;
INSERT OR IGNORE INTO labels SELECT tracked.id, label FROM reviews JOIN tracked USING (content);
UPDATE tracked SET reviewed = 1 WHERE id IN (SELECT file FROM labels);
INSERT INTO history (file, made_ns, action, entries)
SELECT id, 0, 'caption', json_object('caption', json_object('text', text, 'edited_at', edited_at)) FROM (
    SELECT id, text, edited_at,
        row_number() OVER (PARTITION BY id ORDER BY caption_edits.path = tracked.path DESC, edited_at DESC) AS rank
    FROM tracked JOIN caption_edits USING (content)
) WHERE rank = 1;
UPDATE tracked SET caption = (
    SELECT json_extract(entries, '$.caption.text') FROM history WHERE file = tracked.id AND action = 'caption'
);
INSERT OR IGNORE INTO sidecar_words (file, path, field, text, origin)
SELECT id, path, replace(field, ' (planned)', ''), text, origin FROM sidecar_fields JOIN tracked USING (path, content);
DROP TABLE caption_edits;
DROP TABLE reviews;
DROP TABLE sidecar_fields;

CREATE TABLE pixels (digest BLOB NOT NULL, content BLOB NOT NULL, PRIMARY KEY (digest, content)) WITHOUT ROWID;
ALTER TABLE identity ADD COLUMN reader INTEGER NOT NULL DEFAULT 0
"""

# `stamp` is that of the file when it was counted, and of its JPEG twin. A raw file that has a twin has 0 pages.
_PAGES = """
CREATE TABLE page_counts (path BLOB PRIMARY KEY, stamp TEXT NOT NULL, pages INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE unreadable (path BLOB PRIMARY KEY) WITHOUT ROWID
"""

# Triggers queue a file in `stale_words` when anything that gives it words changes. `taken_at` supersedes the scenes'
# `taken`. Words are folded and split before they reach FTS5, so its tokeniser only cuts at spaces.
_WORDS = """
CREATE TABLE file_words (id INTEGER PRIMARY KEY, path BLOB NOT NULL, taken_at TEXT, texts TEXT NOT NULL);
CREATE UNIQUE INDEX words_by_path ON file_words (path);
CREATE INDEX words_by_date ON file_words (taken_at, path);
CREATE VIRTUAL TABLE word_index USING fts5 (own, folders, printed, tokenize = 'ascii', columnsize = 0);
CREATE TABLE stale_words (id INTEGER PRIMARY KEY AUTOINCREMENT, path BLOB NOT NULL UNIQUE);
INSERT INTO stale_words (path) SELECT path FROM files;
INSERT OR IGNORE INTO file_words (path, taken_at, texts)
SELECT path, taken, '[]' FROM scenes CROSS JOIN files USING (content) WHERE taken IS NOT NULL;
DROP INDEX scenes_by_date;

CREATE TRIGGER words_of_new_file AFTER INSERT ON files BEGIN
    INSERT OR REPLACE INTO stale_words (path) VALUES (new.path);
END;
CREATE TRIGGER words_of_dropped_file AFTER DELETE ON files BEGIN
    DELETE FROM word_index WHERE rowid = (SELECT id FROM file_words WHERE path = old.path);
    DELETE FROM file_words WHERE path = old.path;
    DELETE FROM stale_words WHERE path = old.path;
END;
CREATE TRIGGER words_of_caption AFTER UPDATE ON tracked
WHEN coalesce(old.caption, new.caption) IS NOT NULL
    AND (old.caption, old.path, old.present) IS NOT (new.caption, new.path, new.present) BEGIN
    INSERT OR REPLACE INTO stale_words (path) SELECT path FROM files WHERE path IN (old.path, new.path);
END;
CREATE TRIGGER words_of_dropped_caption AFTER DELETE ON tracked WHEN old.caption IS NOT NULL BEGIN
    INSERT OR REPLACE INTO stale_words (path) SELECT path FROM files WHERE path = old.path;
END;
CREATE TRIGGER date_added AFTER INSERT ON file_words BEGIN
    INSERT INTO changes (content) SELECT content FROM files WHERE path = new.path;
END;
CREATE TRIGGER date_changed AFTER UPDATE ON file_words WHEN old.taken_at IS NOT new.taken_at BEGIN
    INSERT INTO changes (content) SELECT content FROM files WHERE path = new.path;
END
"""

# A row with no lines waits for OCR, and a pipeline's scenes up to the id `screened` have been considered for that.
_PRINTED = """
CREATE TABLE printed (content BLOB PRIMARY KEY, lines TEXT);
CREATE INDEX unread ON printed (content) WHERE lines IS NULL;
ALTER TABLE pipelines ADD COLUMN screened INTEGER NOT NULL DEFAULT 0;
CREATE TRIGGER words_printed AFTER INSERT ON printed WHEN new.lines != '[]' BEGIN
    INSERT OR REPLACE INTO stale_words (path) SELECT path FROM files WHERE content = new.content;
END
"""

# A folder's path ends in a separator. Only the JPEG `twin` of a pair is indexed, so it has the raw file's words too.
_SIDECARS_AND_PAIRS = """
CREATE TABLE sidecar_folders (
    path BLOB PRIMARY KEY, digest INTEGER NOT NULL, orientations TEXT NOT NULL, stamps TEXT NOT NULL
);
CREATE INDEX pixels_by_content ON pixels (content);
ALTER TABLE page_counts ADD COLUMN twin BLOB;
CREATE INDEX pairs ON page_counts (twin) WHERE twin IS NOT NULL;
CREATE TRIGGER words_of_new_pair AFTER INSERT ON page_counts BEGIN
    INSERT OR REPLACE INTO stale_words (path) SELECT path FROM files WHERE path = new.twin;
END;
CREATE TRIGGER words_of_dropped_pair AFTER DELETE ON page_counts BEGIN
    INSERT OR REPLACE INTO stale_words (path) SELECT path FROM files WHERE path = old.twin;
END;
CREATE TRIGGER words_of_raw_caption AFTER UPDATE ON tracked
WHEN coalesce(old.caption, new.caption) IS NOT NULL
    AND (old.caption, old.path, old.present) IS NOT (new.caption, new.path, new.present) BEGIN
    INSERT OR REPLACE INTO stale_words (path)
    SELECT twin FROM page_counts JOIN files ON files.path = twin WHERE page_counts.path IN (old.path, new.path);
END
"""

# The default's captions get a key that names no model. The old rows stay for those who name that checkpoint.
_DEFAULT_CAPTIONS = """
INSERT OR IGNORE INTO captions
SELECT content, 'default' || iif(captioner GLOB '* beam 4', '', substr(captioner, instr(captioner, ' beam '))),
    text, score
FROM captions WHERE captioner GLOB 'HuggingFaceTB/SmolVLM-256M-Instruct@* beam *'
"""

MIGRATIONS = (
    _SCENES_AND_CAPTIONS,
    _CHANGE_LOG,
    _REVIEWS,
    _TRACKED_FILES,
    _PAGES,
    _WORDS,
    _PRINTED,
    _SIDECARS_AND_PAIRS,
    _DEFAULT_CAPTIONS,
)
