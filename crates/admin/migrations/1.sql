-- Who is signed in to the console. The id is a digest of the cookie, so reading this table signs nobody in.
CREATE TABLE admin_sessions (
    id          {text} PRIMARY KEY,
    holder      {text} NOT NULL,
    started_at  BIGINT NOT NULL
);
