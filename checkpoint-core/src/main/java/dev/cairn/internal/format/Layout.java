package dev.cairn.internal.format;

import java.util.Optional;

/** The keys under a root. docs/reference/format.md describes each. */
public final class Layout {
  public static final String FILES = "files/";
  public static final String MANIFEST = "manifest.json";
  public static final String NOTES = "notes/";
  public static final String MARK = "unfinished";
  public static final String RANKS = "ranks/";

  public static final String WRITERS = "_writers/";

  /** Holds the directories of readers that link to stored files, and exists only while one does. */
  public static final String READERS = "_readers/";

  /** Holds the blobs that test whether a store allows deletes. */
  public static final String PROBES = WRITERS + "_probes/";

  /** Holds a blob for each checkpoint that is being read, and exists only while one is. */
  public static final String LEASES = "_leases/";

  public static final String ALIASES = "_aliases/";

  private Layout() {}

  public static String directory(String id) {
    return id + "/";
  }

  public static String files(String id) {
    return directory(id) + FILES;
  }

  public static String file(String id, String name) {
    return files(id) + name;
  }

  public static String manifest(String id) {
    return directory(id) + MANIFEST;
  }

  public static String notes(String id) {
    return directory(id) + NOTES;
  }

  public static String mark(String id) {
    return directory(id) + MARK;
  }

  public static String ranks(String id) {
    return directory(id) + RANKS;
  }

  /** Returns a new directory for files that are not in their places yet. */
  public static String scratch(String id) {
    return ranks(id) + "scratch/" + Names.newNonce() + "/";
  }

  /** Returns where a swept id is recorded, if it is of a kind that Cairn makes up. */
  public static Optional<String> abandoned(String id) {
    Optional<String> parent =
        Names.isUuid(id)
            ? Optional.of(WRITERS + "_")
            : RunId.parseManaged(id).map(parsed -> claims(parsed.run()));
    return parent.map(start -> start + "abandoned/" + id);
  }

  public static String claims(String run) {
    return WRITERS + run + "/";
  }
}
