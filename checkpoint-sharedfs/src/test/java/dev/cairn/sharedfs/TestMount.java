package dev.cairn.sharedfs;

import com.google.common.jimfs.Configuration;
import com.google.common.jimfs.Jimfs;
import java.io.IOException;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.net.URI;
import java.nio.channels.FileChannel;
import java.nio.channels.SeekableByteChannel;
import java.nio.file.AccessMode;
import java.nio.file.CopyOption;
import java.nio.file.DirectoryStream;
import java.nio.file.FileStore;
import java.nio.file.FileSystem;
import java.nio.file.FileSystemException;
import java.nio.file.Files;
import java.nio.file.LinkOption;
import java.nio.file.NoSuchFileException;
import java.nio.file.OpenOption;
import java.nio.file.Path;
import java.nio.file.PathMatcher;
import java.nio.file.StandardOpenOption;
import java.nio.file.WatchService;
import java.nio.file.attribute.BasicFileAttributes;
import java.nio.file.attribute.FileAttribute;
import java.nio.file.attribute.FileAttributeView;
import java.nio.file.attribute.UserPrincipalLookupService;
import java.nio.file.spi.FileSystemProvider;
import java.util.HashMap;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.TreeMap;
import java.util.function.BooleanSupplier;
import java.util.stream.Stream;

/**
 * A filesystem in memory that can lack links and rename, and that knows what has been synced, so
 * that it can show what a power cut would leave.
 */
final class TestMount extends FileSystemProvider {
  /** A file's content or a directory's entries as of its last sync. */
  private static final class Durable {
    boolean directory;
    byte[] content = new byte[0];
    Map<String, Durable> entries = Map.of();
  }

  private final FileSystem live = Jimfs.newFileSystem(Configuration.unix());
  private final FileSystem facade = new Facade();
  private final Map<Object, Durable> durable = new HashMap<>();

  /** The operations that a test can make fail. */
  enum Operation {
    CREATE,
    DELETE,
    LINK,
    SYNC_FILE,
    SYNC_DIRECTORY,
    LIST,
    STAT
  }

  /** Runs before an operation, and fails it by throwing. */
  interface Fault {
    void strike(Operation operation, Path path) throws IOException;
  }

  boolean hasLinks = true;

  /** Gets paths that bypass this mount, so it can change files as another machine would. */
  Fault fault = (operation, path) -> {};

  /** Runs before each sync, link, delete and new directory. */
  Runnable beforeChange = () -> {};

  Path path(String name) {
    return wrap(live.getPath(name));
  }

  private Durable durableOf(Path real) throws IOException {
    BasicFileAttributes attributes = Files.readAttributes(real, BasicFileAttributes.class);
    Durable node = durable.computeIfAbsent(attributes.fileKey(), key -> new Durable());
    node.directory = attributes.isDirectory();
    return node;
  }

  private Map<String, Durable> entries(Path real) throws IOException {
    Map<String, Durable> entries = new TreeMap<>();
    try (DirectoryStream<Path> stream = Files.newDirectoryStream(real)) {
      for (Path entry : stream) {
        entries.put(entry.getFileName().toString(), durableOf(entry));
      }
    }
    return entries;
  }

  private synchronized void sync(Path real) throws IOException {
    fault.strike(Files.isDirectory(real) ? Operation.SYNC_DIRECTORY : Operation.SYNC_FILE, real);
    beforeChange.run();
    try {
      if (Files.isDirectory(real)) {
        durableOf(real).entries = entries(real);
      } else {
        durableOf(real).content = Files.readAllBytes(real);
      }
    } catch (NoSuchFileException e) {
      // It was deleted while open, so there is nothing to keep.
    }
  }

  /**
   * Returns the disk after a power cut, in which each unsynced change survived with some chance.
   */
  FileSystem afterPowerCut(Random random, double survival) throws IOException {
    FileSystem image = Jimfs.newFileSystem(Configuration.unix());
    copy(
        durableOf(live.getPath("/")),
        live.getPath("/"),
        image.getPath("/"),
        () -> random.nextDouble() < survival);
    return image;
  }

  private void copy(Durable node, Path real, Path target, BooleanSupplier survives)
      throws IOException {
    boolean isLive = Files.exists(real) && durableOf(real) == node;
    if (!node.directory) {
      Files.write(
          target, isLive && survives.getAsBoolean() ? Files.readAllBytes(real) : node.content);
      return;
    }
    Files.createDirectories(target);
    Map<String, Durable> now = isLive ? entries(real) : Map.of();
    for (String name :
        Stream.concat(node.entries.keySet().stream(), now.keySet().stream()).distinct().toList()) {
      Durable child = (survives.getAsBoolean() ? now : node.entries).get(name);
      if (child != null) {
        copy(child, real.resolve(name), target.resolve(name), survives);
      }
    }
  }

  private record Wrapped(TestMount mount, Path real) implements InvocationHandler {
    @Override
    public Object invoke(Object proxy, Method method, Object[] arguments) throws Throwable {
      if (method.getName().equals("getFileSystem")) {
        return mount.facade;
      }
      try {
        Object[] plain =
            arguments == null
                ? null
                : Stream.of(arguments)
                    .map(each -> each instanceof Path path ? unwrap(path) : each)
                    .toArray();
        Object result = method.invoke(real, plain);
        return result instanceof Path path ? mount.wrap(path) : result;
      } catch (InvocationTargetException e) {
        throw e.getCause();
      }
    }
  }

  private Path wrap(Path real) {
    return (Path)
        Proxy.newProxyInstance(
            getClass().getClassLoader(), new Class<?>[] {Path.class}, new Wrapped(this, real));
  }

  private static Path unwrap(Path path) {
    return Proxy.isProxyClass(path.getClass())
        ? ((Wrapped) Proxy.getInvocationHandler(path)).real()
        : path;
  }

  @Override
  public FileChannel newFileChannel(
      Path path, Set<? extends OpenOption> options, FileAttribute<?>... attributes)
      throws IOException {
    Path real = unwrap(path);
    if (options.contains(StandardOpenOption.CREATE_NEW)) {
      fault.strike(Operation.CREATE, real);
    }
    // Jimfs cannot open a directory, so any file stands in for it.
    FileChannel channel =
        Files.isDirectory(real)
            ? FileChannel.open(
                live.getPath("/work/null"), StandardOpenOption.CREATE, StandardOpenOption.WRITE)
            : FileChannel.open(real, options);
    return new SyncedChannel(channel, () -> sync(real));
  }

  @Override
  public SeekableByteChannel newByteChannel(
      Path path, Set<? extends OpenOption> options, FileAttribute<?>... attributes)
      throws IOException {
    return Files.newByteChannel(unwrap(path), options);
  }

  @Override
  public DirectoryStream<Path> newDirectoryStream(
      Path directory, DirectoryStream.Filter<? super Path> filter) throws IOException {
    fault.strike(Operation.LIST, unwrap(directory));
    List<Path> entries;
    try (Stream<Path> stream = Files.list(unwrap(directory))) {
      entries = stream.map(this::wrap).toList();
    }
    return new DirectoryStream<>() {
      @Override
      public Iterator<Path> iterator() {
        return entries.iterator();
      }

      @Override
      public void close() {}
    };
  }

  @Override
  public synchronized void createDirectory(Path directory, FileAttribute<?>... attributes)
      throws IOException {
    beforeChange.run();
    Files.createDirectory(unwrap(directory));
  }

  @Override
  public synchronized void delete(Path path) throws IOException {
    fault.strike(Operation.DELETE, unwrap(path));
    beforeChange.run();
    Files.delete(unwrap(path));
  }

  @Override
  public synchronized void createLink(Path link, Path existing) throws IOException {
    fault.strike(Operation.LINK, unwrap(link));
    if (!hasLinks) {
      throw new FileSystemException(
          link.toString(), existing.toString(), "Operation not supported");
    }
    beforeChange.run();
    Files.createLink(unwrap(link), unwrap(existing));
  }

  @Override
  public void move(Path source, Path target, CopyOption... options) throws IOException {
    throw new FileSystemException(source.toString(), target.toString(), "Function not implemented");
  }

  @Override
  public void copy(Path source, Path target, CopyOption... options) throws IOException {
    Files.copy(unwrap(source), unwrap(target), options);
  }

  @Override
  public void checkAccess(Path path, AccessMode... modes) throws IOException {
    live.provider().checkAccess(unwrap(path), modes);
  }

  @Override
  public <A extends BasicFileAttributes> A readAttributes(
      Path path, Class<A> type, LinkOption... options) throws IOException {
    fault.strike(Operation.STAT, unwrap(path));
    return Files.readAttributes(unwrap(path), type, options);
  }

  @Override
  public Map<String, Object> readAttributes(Path path, String attributes, LinkOption... options)
      throws IOException {
    return Files.readAttributes(unwrap(path), attributes, options);
  }

  @Override
  public <V extends FileAttributeView> V getFileAttributeView(
      Path path, Class<V> type, LinkOption... options) {
    return Files.getFileAttributeView(unwrap(path), type, options);
  }

  @Override
  public void setAttribute(Path path, String attribute, Object value, LinkOption... options)
      throws IOException {
    Files.setAttribute(unwrap(path), attribute, value, options);
  }

  @Override
  public boolean isSameFile(Path one, Path other) throws IOException {
    return Files.isSameFile(unwrap(one), unwrap(other));
  }

  @Override
  public boolean isHidden(Path path) {
    return false;
  }

  @Override
  public FileStore getFileStore(Path path) throws IOException {
    return Files.getFileStore(unwrap(path));
  }

  @Override
  public String getScheme() {
    return "mount";
  }

  @Override
  public FileSystem newFileSystem(URI uri, Map<String, ?> environment) {
    return facade;
  }

  @Override
  public FileSystem getFileSystem(URI uri) {
    return facade;
  }

  @Override
  public Path getPath(URI uri) {
    return path(uri.getPath());
  }

  private final class Facade extends FileSystem {
    @Override
    public FileSystemProvider provider() {
      return TestMount.this;
    }

    @Override
    public void close() throws IOException {
      live.close();
    }

    @Override
    public boolean isOpen() {
      return live.isOpen();
    }

    @Override
    public boolean isReadOnly() {
      return false;
    }

    @Override
    public String getSeparator() {
      return "/";
    }

    @Override
    public Iterable<Path> getRootDirectories() {
      return List.of(path("/"));
    }

    @Override
    public Iterable<FileStore> getFileStores() {
      return live.getFileStores();
    }

    @Override
    public Set<String> supportedFileAttributeViews() {
      return Set.of("basic");
    }

    @Override
    public Path getPath(String first, String... more) {
      return wrap(live.getPath(first, more));
    }

    @Override
    public PathMatcher getPathMatcher(String pattern) {
      return live.getPathMatcher(pattern);
    }

    @Override
    public UserPrincipalLookupService getUserPrincipalLookupService() {
      return live.getUserPrincipalLookupService();
    }

    @Override
    public WatchService newWatchService() throws IOException {
      return live.newWatchService();
    }
  }
}
