PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE edits (scan TEXT, grader TEXT, name TEXT, value TEXT, PRIMARY KEY (scan, grader, name));
INSERT INTO "edits" VALUES('aaf4f5cf2243df93081e92ebb67afe35','A','marks/slab','[[null, 0], [null, 2]]');
COMMIT;
