package dev.cairn.internal.shared;

import java.io.File;
import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.file.AccessDeniedException;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.FileSystemException;
import java.nio.file.FileSystemLoopException;
import java.nio.file.FileSystems;
import java.nio.file.Files;
import java.nio.file.InvalidPathException;
import java.nio.file.LinkOption;
import java.nio.file.NoSuchFileException;
import java.nio.file.NotDirectoryException;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.nio.file.attribute.BasicFileAttributeView;
import java.nio.file.attribute.FileTime;
import java.nio.file.attribute.PosixFileAttributes;
import java.nio.file.attribute.PosixFilePermission;
import java.nio.file.attribute.PosixFilePermissions;
import java.time.Duration;
import java.time.Instant;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.StringJoiner;
import java.util.UUID;
import java.util.regex.Pattern;

/**
 * The care that files need wherever Cairn keeps them: in a store, in staging or in a restore.
 *
 * <pre>{@code
 * Path file = LocalFiles.resolve(root, "state.bin"); // never outside root
 * Files.write(file, bytes, StandardOpenOption.CREATE_NEW, StandardOpenOption.SYNC);
 * LocalFiles.syncDirectory(root);
 * }</pre>
 */
public final class LocalFiles {
  private static final Pattern UNSUPPORTED =
      Pattern.compile("(?i)not (supported|permitted|implemented)|invalid argument");

  /** A URI's scheme as a directory's name, or its settings at the end of one. */
  private static final Pattern URI_AS_PATH =
      Pattern.compile(
          "(?i)(^|[/\\\\])(s3[an]?|gc?s|az|azure|abfss?|wasbs?|(web)?hdfs|viewfs|dbfs"
              + "|oss|cos|obs|oci|hf|minio|s?ftp|https?|file|r2):([/\\\\]|$)|\\?\\w+=");

  private LocalFiles() {}

  /**
   * Creates a file for writing. From its first moment it has no permission beyond the mode, if one
   * is given, and none that the umask takes.
   */
  public static FileChannel create(Path file, Optional<Set<PosixFilePermission>> mode)
      throws IOException {
    Set<StandardOpenOption> options =
        Set.of(StandardOpenOption.CREATE_NEW, StandardOpenOption.WRITE);
    return mode.isPresent() && file.getFileSystem().supportedFileAttributeViews().contains("posix")
        ? FileChannel.open(file, options, PosixFilePermissions.asFileAttribute(mode.get()))
        : FileChannel.open(file, options);
  }

  /**
   * Gives an old file the present time. Scratch filesystems purge files by their age, and a link, a
   * move or a copy with attributes brings an old time into a new checkpoint.
   *
   * @return false if the file is old and stays so, as another user's does
   */
  public static boolean freshen(Path file) throws IOException {
    Instant now = Instant.now();
    if (Files.getLastModifiedTime(file).toInstant().isAfter(now.minus(Duration.ofHours(1)))) {
      return true;
    }
    try {
      Files.getFileAttributeView(file, BasicFileAttributeView.class)
          .setTimes(FileTime.from(now), FileTime.from(now), null);
      return true;
    } catch (FileSystemException | UnsupportedOperationException e) {
      return false;
    }
  }

  /**
   * Refuses a path that was meant as a URI, as {@code /home/me/s3:/bucket} and {@code
   * /mnt/a?kms_key=k} were. Files would go to the local disk, and not be encrypted.
   *
   * @throws IllegalArgumentException which shows no credential
   */
  public static void refuseUri(String path) {
    if (URI_AS_PATH.matcher(path).find() || Secrets.areIn(path)) {
      throw new IllegalArgumentException(
          ("'%s' is taken for a local path, but looks like a URI or has settings, which only a bucket takes."
                  + " Give a store's URI as plain text, never through a path, and check the order of the arguments."
                  + " If there is such a directory, rename it")
              .formatted(Secrets.hide(path)));
    }
  }

  /**
   * Resolves a stored name against a directory.
   *
   * @throws IOException if the name leads outside the directory, by itself or through a symbolic
   *     link, or if this JVM cannot represent it
   */
  public static Path resolve(Path directory, String name) throws IOException {
    Path path = directory;
    for (String segment : name.split("/", -1)) {
      if (segment.isEmpty()) {
        continue;
      }
      Path parent = path;
      try {
        path = parent.resolve(segment);
      } catch (InvalidPathException e) {
        throw new IOException(unrepresentable(name), e);
      }
      if (segment.equals("..") || segment.equals(".") || !parent.equals(path.getParent())) {
        throw new IOException("The name '" + name + "' leads outside " + directory);
      }
      if (Files.isSymbolicLink(path)) {
        throw new FileSystemLoopException(path.toString());
      }
    }
    return path;
  }

  /**
   * Gives a directory's owner the right to list, enter and change it, so that it can be emptied. A
   * link or a file is left as it is, and so is a directory that this user may not change.
   */
  public static void grantOwnerAccess(Path directory) {
    try {
      PosixFileAttributes found =
          Files.readAttributes(directory, PosixFileAttributes.class, LinkOption.NOFOLLOW_LINKS);
      Set<PosixFilePermission> wanted = PosixFilePermissions.fromString("rwx------");
      if (found.isDirectory() && !found.permissions().containsAll(wanted)) {
        wanted.addAll(found.permissions());
        Files.setPosixFilePermissions(directory, wanted);
      }
    } catch (IOException | UnsupportedOperationException e) {
      // If the access is needed, the operation that needs it reports that.
    }
  }

  /** Returns a path below a directory as a stored name, with {@code /} between its segments. */
  public static String nameOf(Path directory, Path path) {
    StringJoiner name = new StringJoiner("/");
    directory.relativize(path).forEach(segment -> name.add(segment.toString()));
    return name.toString();
  }

  /** Returns the explanation for a file name that this JVM's locale cannot encode or decode. */
  public static String unrepresentable(String name) {
    return ("This JVM cannot represent the file name '%s': it encodes file names as %s. Start it"
            + " in a UTF-8 locale, such as LC_ALL=C.UTF-8")
        .formatted(name, System.getProperty("sun.jnu.encoding"));
  }

  /**
   * Makes a directory's entries durable. It returns without doing so where the filesystem has no
   * way to ask for that, which it finds by creating and syncing a temporary file and directory.
   *
   * @throws NoSuchFileException if the directory does not exist
   * @throws IOException if the sync fails on a filesystem that can sync other directories, or that
   *     cannot sync a file either
   */
  public static void syncDirectory(Path directory) throws IOException {
    // Windows and Jimfs cannot open a directory at all.
    boolean mustOpen =
        directory.getFileSystem() == FileSystems.getDefault() && File.separatorChar == '/';
    boolean opened = false;
    try (FileChannel channel = FileChannel.open(directory, StandardOpenOption.READ)) {
      opened = true;
      channel.force(true);
    } catch (UnsupportedOperationException e) {
      return;
    } catch (IOException e) {
      if (opened ? !syncsOnlyFiles(directory) : mustOpen || e instanceof NoSuchFileException) {
        throw e;
      }
    }
  }

  private static boolean syncs(Path path) {
    try (FileChannel channel = FileChannel.open(path, StandardOpenOption.READ)) {
      channel.force(true);
      return true;
    } catch (IOException e) {
      return false;
    }
  }

  /** Java hides the error number and the locale changes its text, so the mount itself is asked. */
  private static boolean syncsOnlyFiles(Path directory) {
    Path probe = directory.resolve(".cairn-tmp-" + UUID.randomUUID());
    try {
      boolean syncsFiles = syncs(Files.createFile(probe));
      Files.delete(probe);
      boolean syncsDirectories = syncs(Files.createDirectory(probe));
      Files.delete(probe);
      return syncsFiles && !syncsDirectories && !syncs(directory);
    } catch (IOException e) {
      return false;
    }
  }

  /**
   * Returns whether an error's text says, in English, that an operation is not supported, not
   * permitted, not implemented or given an invalid argument. The text depends on the locale, so
   * this is only a hint: to decide anything, try what the mount can do.
   */
  public static boolean meansUnsupported(IOException e) {
    String reason = e instanceof FileSystemException f ? f.getReason() : e.getMessage();
    return reason != null && UNSUPPORTED.matcher(reason).find();
  }

  /**
   * Returns whether an error's text says, in English, that an NFS handle is stale. The text depends
   * on the locale, so this is only a hint: to decide anything, look at the path again.
   */
  public static boolean meansStale(IOException e) {
    return String.valueOf(e.getMessage()).matches("(?s).*Stale (NFS )?file handle.*");
  }

  /** Returns why an operation failed. The JDK's commonest exceptions give only the path. */
  public static String reason(Throwable e) {
    String message =
        Secrets.hide(Objects.requireNonNullElse(e.getMessage(), e.getClass().getSimpleName()));
    if (!(e instanceof FileSystemException f) || f.getReason() != null) {
      return message;
    } else if (e instanceof AccessDeniedException) {
      return message + ": permission denied";
    } else if (e instanceof NoSuchFileException) {
      return message + ": no such file or directory";
    } else if (e instanceof NotDirectoryException) {
      return message + ": not a directory";
    } else if (e instanceof FileAlreadyExistsException) {
      return message + ": already exists";
    } else if (e instanceof FileSystemLoopException) {
      return message + ": a symbolic link, which Cairn does not follow";
    }
    return message + ": " + e.getClass().getSimpleName();
  }
}
