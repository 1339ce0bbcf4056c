package dev.cairn.support;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.io.BufferedInputStream;
import java.io.ByteArrayOutputStream;
import java.io.DataInputStream;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.URI;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Predicate;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/**
 * An HTTP proxy in front of a test's own server, which breaks requests below the SDK. It passes the
 * bytes on as they are, so signatures hold, and serves one request for each connection.
 */
public final class Wire implements AutoCloseable {
  /** What happens to a request. */
  public sealed interface Fault {}

  /** The server never sees the request, and the client gets this instead. */
  public record Reply(int status, String headers, String body) implements Fault {}

  /** Faults without parameters. */
  public enum Break implements Fault {
    /** The connection closes halfway through the request's body. */
    CUT_REQUEST,
    /** The server acts, and the connection closes before the reply. */
    LOSE_REPLY,
    /** The connection closes halfway through the reply. */
    CUT_REPLY,
    /** The reply's headers come, and then nothing. */
    STALL_REPLY,
    /** A bit in the middle of the request's body flips. */
    FLIP_BIT
  }

  /**
   * A request as it arrived.
   *
   * @param head its request line and headers, in lower case and with {@code %2f} decoded
   * @param body its body, as framed on the wire
   */
  public record Request(String head, ByteBuffer body) {
    /** Returns whether it has this method, and this text in its head or early in its body. */
    public boolean is(String method, String text) {
      String start =
          new String(body.array(), body.arrayOffset(), Math.min(body.limit(), 2_000), ISO_8859_1);
      return head.startsWith(method.toLowerCase(Locale.ROOT))
          && (head.contains(text) || start.contains(text));
    }
  }

  private record Rule(Predicate<Request> when, int limit, AtomicInteger matches, Fault fault) {}

  private final URI upstream;
  private final ServerSocket listener = new ServerSocket(0, 500, InetAddress.getLoopbackAddress());
  private final ExecutorService threads = Executors.newCachedThreadPool();
  private final List<Rule> rules = new CopyOnWriteArrayList<>();
  private final Queue<String> heads = new ConcurrentLinkedQueue<>();
  private final AtomicLong bytesSent = new AtomicLong();
  private final Duration delay;
  private volatile long bytesPerSecond = Long.MAX_VALUE;
  private volatile Predicate<Request> frozen = request -> false;
  private volatile CountDownLatch thaw = new CountDownLatch(0);

  /** Starts a proxy that holds each request back for some time. */
  public Wire(URI upstream, Duration delay) throws IOException {
    this.upstream = upstream;
    this.delay = delay;
    threads.execute(this::accept);
  }

  /** Holds each connection's upload to a rate, as a real network does. */
  public void throttle(long bytesPerSecond) {
    this.bytesPerSecond = bytesPerSecond;
  }

  /** Returns the size of all requests so far. */
  public long bytesSent() {
    return bytesSent.get();
  }

  /** Returns where it listens. */
  public URI endpoint() {
    return URI.create("http://127.0.0.1:" + listener.getLocalPort());
  }

  /** Breaks the next requests that match, this many times. */
  public Wire inject(int times, Predicate<Request> when, Fault fault) {
    rules.add(new Rule(when, times, new AtomicInteger(), fault));
    return this;
  }

  /** Returns whether every rule has been used up. */
  public boolean isSpent() {
    return rules.stream().allMatch(rule -> rule.matches().get() >= rule.limit());
  }

  /** Returns the faults that have not broken a single request. */
  public List<Fault> unfired() {
    return rules.stream().filter(rule -> rule.matches().get() == 0).map(Rule::fault).toList();
  }

  /**
   * Acts as a stopped process does, for requests whose head matches: it takes the connection, and
   * neither reads the body nor answers.
   */
  public void freeze(Predicate<Request> when) {
    thaw = new CountDownLatch(1);
    frozen = when;
  }

  /** Removes all rules, and drops the connections that are frozen. */
  public void heal() {
    frozen = request -> false;
    thaw.countDown();
    rules.clear();
  }

  /** Returns the head of each request so far. */
  public List<String> requests() {
    return List.copyOf(heads);
  }

  private void accept() {
    try {
      while (true) {
        Socket client = listener.accept();
        threads.execute(() -> serve(client));
      }
    } catch (IOException | RejectedExecutionException e) {
      // The proxy was closed.
    }
  }

  private void serve(Socket client) {
    try (client) {
      client.setTcpNoDelay(true);
      InputStream in = new BufferedInputStream(client.getInputStream());
      OutputStream out = client.getOutputStream();
      String head = readUntil(in, "\r\n\r\n");
      String folded = head.toLowerCase(Locale.ROOT).replace("%2f", "/");
      if (frozen.test(new Request(folded, ByteBuffer.allocate(0)))) {
        heads.add(folded);
        thaw.await();
        return;
      }
      if (folded.contains("\nexpect: 100")) {
        out.write("HTTP/1.1 100 Continue\r\n\r\n".getBytes(ISO_8859_1));
      }
      long start = System.nanoTime();
      byte[] body = readBody(folded, in);
      bytesSent.addAndGet(head.length() + body.length);
      TimeUnit.NANOSECONDS.sleep(
          body.length * 1_000_000_000L / bytesPerSecond - (System.nanoTime() - start));
      Request request = new Request(folded, ByteBuffer.wrap(body));
      heads.add(folded);
      Thread.sleep(delay.toMillis());
      Fault fault =
          rules.stream()
              .filter(
                  rule ->
                      rule.when().test(request) && rule.matches().getAndIncrement() < rule.limit())
              .map(Rule::fault)
              .findFirst()
              .orElse(null);
      if (fault instanceof Reply reply) {
        out.write(
            "HTTP/1.1 %s Injected\r\n%sConnection: close\r\nContent-Length: %s\r\n\r\n%s"
                .formatted(reply.status(), reply.headers(), reply.body().length(), reply.body())
                .getBytes(ISO_8859_1));
      } else {
        forward(head, body, fault, in, out);
      }
    } catch (IOException | InterruptedException e) {
      // One side gave up, which the other sees as a broken connection.
    }
  }

  private void forward(
      String head, byte[] body, @Nullable Fault fault, InputStream in, OutputStream out)
      throws IOException {
    try (Socket server = new Socket(upstream.getHost(), upstream.getPort())) {
      server.setTcpNoDelay(true);
      if (fault == Break.FLIP_BIT) {
        body[body.length / 2] ^= 1;
      }
      server.getOutputStream().write(closing(head).getBytes(ISO_8859_1));
      server
          .getOutputStream()
          .write(body, 0, fault == Break.CUT_REQUEST ? body.length / 2 : body.length);
      if (fault == Break.CUT_REQUEST) {
        return;
      }
      InputStream reply = new BufferedInputStream(server.getInputStream());
      String replyHead = readUntil(reply, "\r\n\r\n");
      if (fault == Break.LOSE_REPLY) {
        reply.transferTo(OutputStream.nullOutputStream());
        return;
      }
      out.write(closing(replyHead).getBytes(ISO_8859_1));
      if (fault == Break.STALL_REPLY) {
        in.transferTo(OutputStream.nullOutputStream());
      } else if (fault == Break.CUT_REPLY) {
        byte[] all = reply.readAllBytes();
        out.write(all, 0, all.length / 2);
      } else {
        byte[] buffer = new byte[256 << 10];
        for (int count = reply.read(buffer); count >= 0; count = reply.read(buffer)) {
          out.write(buffer, 0, count);
        }
      }
    }
  }

  private static String closing(String head) {
    return head.replaceAll("(?im)^(connection|expect):.*\r\n", "")
        .replace("\r\n\r\n", "\r\nConnection: close\r\n\r\n");
  }

  private static byte[] readBody(String head, InputStream in) throws IOException {
    Matcher length = Pattern.compile("\ncontent-length: *([0-9]+)").matcher(head);
    if (!head.contains("\ntransfer-encoding: chunked")) {
      byte[] body = new byte[length.find() ? Integer.parseInt(length.group(1)) : 0];
      new DataInputStream(in).readFully(body);
      return body;
    }
    ByteArrayOutputStream body = new ByteArrayOutputStream();
    for (int size = -1; size != 0; ) {
      String line = readUntil(in, "\r\n");
      size = Integer.parseInt(line.strip(), 16);
      body.writeBytes(line.getBytes(ISO_8859_1));
      body.writeBytes(in.readNBytes(size + 2));
    }
    return body.toByteArray();
  }

  private static String readUntil(InputStream in, String ending) throws IOException {
    StringBuilder text = new StringBuilder();
    while (text.indexOf(ending, Math.max(0, text.length() - ending.length())) < 0) {
      int next = in.read();
      if (next < 0) {
        throw new EOFException();
      }
      text.append((char) next);
    }
    return text.toString();
  }

  @Override
  public void close() throws IOException {
    listener.close();
    threads.shutdownNow();
  }
}
