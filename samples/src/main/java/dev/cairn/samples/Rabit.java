package dev.cairn.samples;

import dev.cairn.Collective;
import dev.cairn.Ranks;
import dev.cairn.internal.shared.Settings;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.UnknownHostException;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import ml.dmlc.xgboost4j.java.Communicator;
import ml.dmlc.xgboost4j.java.RabitTracker;
import ml.dmlc.xgboost4j.java.XGBoostError;
import ml.dmlc.xgboost4j.java.XGBoostJNI;
import org.jspecify.annotations.Nullable;

/**
 * XGBoost's all-reduce, with guards against the two ways in which it silently gives a wrong sum.
 */
final class Rabit implements Collective {
  private static final int TIMEOUT_SECONDS =
      Settings.environment("PEER_TIMEOUT_SECONDS").map(Settings::number).orElse(300);
  private static final int PORT_PATIENCE_SECONDS = 90;

  /**
   * Another rank has died, or has not come. That is not this rank's fault, so it has an exit status
   * of its own.
   */
  static final class PeerLostException extends IOException {
    private static final long serialVersionUID = 1L;

    PeerLostException(String message) {
      super(message);
    }
  }

  private final Ranks ranks;

  private final Thread owner = Thread.currentThread();
  private boolean broken;

  private Rabit(Ranks ranks) {
    this.ranks = ranks;
  }

  /**
   * Meets the other ranks at {@code MASTER_ADDR}, on the port after torchrun's {@code MASTER_PORT}.
   */
  static Rabit join(Ranks ranks) throws IOException {
    if (ranks.worldSize() == 1) {
      return new Rabit(ranks);
    }
    String host =
        resolve(
            Settings.environment("MASTER_ADDR")
                .orElseThrow(() -> new IOException("Set MASTER_ADDR to the host of rank 0")));
    int port = Settings.environment("MASTER_PORT").map(Settings::number).orElse(29_500) + 1;
    return join(ranks, host, port);
  }

  /** Meets the other ranks at an address of the chief's. */
  static Rabit join(Ranks ranks, String host, int port) throws IOException {
    if (ranks.worldSize() == 1) {
      return new Rabit(ranks);
    }
    try {
      if (ranks.isChief()) {
        startTracker(ranks, host, port);
      }
      Communicator.init(
          Map.of(
              "dmlc_tracker_uri",
              host,
              "dmlc_tracker_port",
              port,
              // The tracker sorts these as text.
              "dmlc_task_id",
              String.format(Locale.ROOT, "%09d", ranks.rank()),
              "dmlc_timeout",
              TIMEOUT_SECONDS,
              // The pause before try n is 2n seconds.
              "dmlc_retry",
              (int) Math.sqrt(TIMEOUT_SECONDS) + 1));
      return new Rabit(ranks);
    } catch (XGBoostError e) {
      throw new PeerLostException(
          "Cannot meet the other ranks at " + host + ":" + port + ": " + firstLine(e.getMessage()));
    }
  }

  /** In Kubernetes, the name of rank 0's pod appears a little after the pod does. */
  private static String resolve(String host) throws PeerLostException {
    for (int seconds = 0; ; seconds++) {
      try {
        return InetAddress.getAllByName(host)[0].getHostAddress();
      } catch (UnknownHostException e) {
        if (seconds == TIMEOUT_SECONDS) {
          throw new PeerLostException(
              "Rank 0 has not appeared as " + host + " within " + TIMEOUT_SECONDS + " s");
        }
        pause();
      }
    }
  }

  private static void startTracker(Ranks ranks, String host, int port) throws XGBoostError {
    // After a kill, the port stays taken for about a minute. Trying it through Rabit would leave an
    // error behind that sum() could not tell from a dead peer.
    for (int seconds = 0; seconds < PORT_PATIENCE_SECONDS && !isFree(host, port); seconds++) {
      if (seconds == 0) {
        System.err.println("Waiting for port " + port + ", which an earlier launch may still hold");
      }
      pause();
    }
    new RabitTracker(ranks.worldSize(), host, port, 0).start();
  }

  private static boolean isFree(String host, int port) {
    try (ServerSocket probe = new ServerSocket()) {
      probe.setReuseAddress(false);
      probe.bind(new InetSocketAddress(host, port));
      return true;
    } catch (IOException taken) {
      return false;
    }
  }

  private static void pause() {
    LockSupport.parkNanos(TimeUnit.SECONDS.toNanos(1));
  }

  /** Returns the sums over all ranks, or throws. It never returns a sum that lacks a rank. */
  float[] sum(float[] values) throws IOException {
    if (!Thread.currentThread().equals(owner)) {
      throw new IllegalStateException(
          "On any thread but the one that joined, Rabit returns its input as the sum");
    }
    float[] sums = broken ? values : Communicator.allReduce(values, Communicator.OpType.SUM);
    // When a peer dies, the call returns as usual, and only this says so.
    String error = XGBoostJNI.XGBGetLastError();
    if (error != null && !error.isEmpty()) {
      broken = true;
      throw new PeerLostException("Another rank has died: " + firstLine(error));
    }
    return sums;
  }

  /** Rabit only sums floats, so each rank puts its bytes into its own place among zeros. */
  @Override
  public List<byte[]> allGather(byte[] value) throws IOException {
    float[] own = new float[ranks.worldSize()];
    own[ranks.rank()] = value.length;
    float[] lengths = sum(own);
    int[] starts = new int[ranks.worldSize() + 1];
    for (int rank = 0; rank < ranks.worldSize(); rank++) {
      starts[rank + 1] = starts[rank] + (int) lengths[rank];
    }
    float[] spread = new float[starts[ranks.worldSize()] + 1];
    for (int i = 0; i < value.length; i++) {
      spread[starts[ranks.rank()] + i] = value[i];
    }
    float[] sums = sum(spread);
    List<byte[]> values = new ArrayList<>();
    for (int rank = 0; rank < ranks.worldSize(); rank++) {
      byte[] theirs = new byte[starts[rank + 1] - starts[rank]];
      for (int i = 0; i < theirs.length; i++) {
        theirs[i] = (byte) sums[starts[rank] + i];
      }
      values.add(theirs);
    }
    return values;
  }

  private static String firstLine(@Nullable String text) {
    return String.valueOf(text).strip().lines().findFirst().orElse("");
  }
}
