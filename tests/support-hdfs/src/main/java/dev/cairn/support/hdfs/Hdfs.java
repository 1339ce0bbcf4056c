package dev.cairn.support.hdfs;

import java.io.IOException;
import java.nio.file.Path;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.MiniDFSCluster;

/** A real NameNode and DataNodes in this process, on loopback. */
public final class Hdfs implements AutoCloseable {
  private final MiniDFSCluster cluster;

  /** Starts the servers, with blocks of this size. Each block goes to every DataNode. */
  public Hdfs(Path directory, int dataNodes, int blockBytes) throws IOException {
    Configuration configuration = new Configuration();
    configuration.setInt("dfs.replication", dataNodes);
    configuration.setInt("dfs.blocksize", blockBytes);
    configuration.setInt("dfs.heartbeat.interval", 1);
    cluster =
        new MiniDFSCluster.Builder(configuration, directory.toFile())
            .numDataNodes(dataNodes)
            .build();
  }

  /** Returns the cluster, to stop and start its servers. */
  public MiniDFSCluster cluster() {
    return cluster;
  }

  /** Returns the URI of a directory. */
  public String uri(String path) {
    return "hdfs://127.0.0.1:" + cluster.getNameNodePort() + "/" + path;
  }

  @Override
  public void close() {
    cluster.shutdown();
  }
}
