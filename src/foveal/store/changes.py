"""Format 2 of the store: a log of what has changed, and indexes that keep a million files quick to ask about."""

# The log names each content whose files or scenes changed, and each scene that was dropped. It keeps the newest
# 100,000 entries. The triggers cannot meet a conflict, so the policy of the statement that fires them has no effect.
SCHEMA = """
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
